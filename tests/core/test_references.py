import pickle
import sys

import pytest

import rlgauge
from rlgauge import InputError
from rlgauge.core.identity.code_references import reference
from rlgauge.core.identity.hashing import identify


@pytest.fixture
def module(tmp_path):
    path = tmp_path / "my code.py"
    path.write_text("def scale(x, by=2):\n    return x * by\n")
    return path


def test_arguments_may_follow_the_name_or_come_as_a_mapping(module):
    assert reference(f"{module}:scale")(3) == 6
    assert reference(f"{module}:scale(by=-1.5)")(2) == -3
    assert reference({f"{module}:scale": {"by": 5}})(3) == 15
    assert reference("os.path:join")("a") == "a"


def test_a_file_travels_as_the_text_that_was_hashed(module):
    sent = pickle.dumps(reference(f"{module}:scale"))
    module.unlink()
    assert pickle.loads(sent)(4) == 8


def test_a_file_may_import_its_neighbours(tmp_path):
    (tmp_path / "neighbour_of_a_file.py").write_text("VALUE = 9")
    (tmp_path / "main.py").write_text("from neighbour_of_a_file import VALUE")
    assert reference(f"{tmp_path}/main.py:VALUE").get() == 9


def test_identity_follows_the_content_and_arguments_but_not_the_place(module, tmp_path):
    def hashed(text):
        return identify(reference(text).describe(), None)

    before = hashed(f"{module}:scale")
    (tmp_path / "moved.py").write_bytes(module.read_bytes())
    assert hashed(f"{tmp_path}/moved.py:scale") == before
    assert hashed(f"{module}:scale(by=3)") != before
    module.write_text("def scale(x):\n    return x\n")
    assert hashed(f"{module}:scale") != before


def test_an_object_in_memory_repeats_its_hash_only_under_a_version():
    described = reference(lambda x: x).describe()
    assert identify(described, None) != identify(described, None)
    assert identify(described, "1") == identify(described, "1") != identify(described, "2")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{module}:scael", "has no 'scael'. Did you mean 'scale'"),
        ("{module}:scale(3)", "by keyword"),
        ("{module}:scale(by=open('x'))", "Python literal"),
        ("absent.py:f", "Cannot read .*absent.py"),
        ("no_such_module:f", "no module 'no_such_module'"),
        ("os.path.join", "Did you mean 'os.path:join'"),
    ],
)
def test_a_bad_name_is_explained(module, text, expected):
    with pytest.raises(InputError, match=expected):
        reference(text.format(module=module)).get()


def test_a_file_that_raises_is_named_with_its_error(module):
    module.write_text("import a_missing_dependency")
    with pytest.raises(InputError, match="Importing .* failed: ModuleNotFoundError"):
        reference(f"{module}:scale").get()


def test_a_file_never_gets_the_neighbour_of_another(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "contested_name.py").write_text(f"VALUE = {folder!r}")
        (tmp_path / folder / "main.py").write_text("from contested_name import VALUE")
    assert reference(f"{tmp_path}/a/main.py:VALUE").get() == "a"
    with pytest.raises(InputError, match="has that name already"):
        reference(f"{tmp_path}/b/main.py:VALUE").get()


def test_a_run_leaves_sys_path_as_it_was_and_the_next_finds_the_neighbours_again(tmp_path):
    (tmp_path / "late_neighbour.py").write_text("ACTION = 0")
    (tmp_path / "agent.py").write_text("def act(_):\n import late_neighbour as n\n return n.ACTION")
    before = list(sys.path)
    for _ in range(2):
        rlgauge.evaluate(f"{tmp_path}/agent.py:act", "CartPole-v1", episodes=1, workers=0)
        assert (sys.path, sys.modules.pop("late_neighbour").ACTION) == (before, 0)
