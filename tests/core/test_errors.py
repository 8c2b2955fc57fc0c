import pytest

from rlgauge.core.errors import InputError, require


def test_a_folder_named_like_a_package_does_not_count_as_it(tmp_path, monkeypatch):
    for name in ("just_a_folder", "a_package"):
        (tmp_path / name).mkdir()
    (tmp_path / "a_package" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    require("a_package", "extra", "This")
    with pytest.raises(InputError, match="just_a_folder, which is not installed.*install extra"):
        require("just_a_folder", "extra", "This")
