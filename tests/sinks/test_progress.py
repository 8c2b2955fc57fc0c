import io
import sys

import rlgauge
from tests import envs
from tests.support import codes


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_python_is_silent_unless_asked(capfd):
    rlgauge.evaluate("random", "HalfCheetah-v4", episodes=2, max_steps=2, workers=1)
    assert capfd.readouterr() == ("", "")


def test_piped_progress_is_plain_lines_on_stderr(capsys):
    rlgauge.evaluate("random", envs.Faulty, seeds=range(5), on_error="record", progress=True)
    out, err = capsys.readouterr()
    assert (out, "\x1b" in err) == ("", False)
    assert "5/5 episodes, 1 failed" in err


def test_a_terminal_gets_a_live_bar_in_which_names_stay_text(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    rlgauge.evaluate(
        {"[/red]": "random"}, lambda: envs.PaysSeed(pause=0.05), episodes=10, progress=True
    )
    assert "[/red]" in terminal.getvalue()
    assert terminal.getvalue().count("/10 episodes") > 1


def test_a_failing_sink_only_warns(monkeypatch):
    monkeypatch.setattr(sys, "stderr", closed := io.StringIO())
    closed.close()
    results = rlgauge.evaluate("random", envs.PaysSeed, progress=True)
    assert (len(results.returns), codes(results)) == (100, {"sink-failed"})
