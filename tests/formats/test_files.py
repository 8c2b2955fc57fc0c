import io
import os
import struct
import zipfile

import pytest

from rlgauge.formats.files import MIB, Archive, FormatError, parse_json, read_bytes


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def declaring(content, size):
    """Changes the unpacked size that an archive's directory gives for its member."""
    at = content.rindex(b"PK\x01\x02") + 24
    return content[:at] + struct.pack("<I", size) + content[at + 4 :]


def test_an_archive_past_a_limit_is_refused_before_it_is_unpacked():
    with pytest.raises(FormatError, match="limit of 1,024 MiB"):
        Archive(declaring(zipped({"a": b"x"}), 2**31))
    with pytest.raises(FormatError, match="200 times its packed size"):
        Archive(zipped({"a": bytes(40 * MIB)}))
    with pytest.raises(FormatError, match="limit of 10,000"):
        Archive(zipped(dict.fromkeys(map(str, range(10_001)), b"")))


def test_a_member_that_understates_its_size_is_damaged():
    with pytest.raises(FormatError, match="is damaged"):
        Archive(declaring(zipped({"a": bytes(MIB)}), 10)).read("a")


def test_compression_that_cannot_be_bounded_is_refused():
    with pytest.raises(FormatError, match="neither stored nor deflated"):
        Archive(zipped({"a": b"x"}, zipfile.ZIP_BZIP2)).read("a")


@pytest.mark.parametrize("depth", [70, 100_000])
def test_json_may_not_nest_without_end(depth):
    assert parse_json("[" * 60 + "]" * 60)
    with pytest.raises(FormatError, match="limit of 64 levels"):
        parse_json("[" * depth + "]" * depth)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_rather_than_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FormatError, match="not a regular file"):
        read_bytes(tmp_path / "pipe", MIB)
