import pytest

from rlgauge.formats.files import FormatError
from rlgauge.formats.yaml_files import Tagged, parse_yaml, read_yaml


def test_scalars_follow_yaml_1_2():
    text = "{a: 1e-3, b: no, c: true, d: 2024-01-02, e: ~, f: '7', g: 1_000}"
    expected = {"a": 0.001, "b": "no", "c": True, "d": "2024-01-02", "e": None, "f": "7", "g": 1000}
    assert parse_yaml(text).value == expected


def test_each_value_knows_its_line():
    lines = parse_yaml("a: 1\nb:\n  - x\n\n  - c: 2\n    d: 3\n").lines
    assert [lines[at] for at in [("a",), ("b",), ("b", 0), ("b", 1, "d")]] == [1, 2, 3, 6]


def test_merge_keys_give_way_to_own_keys():
    assert parse_yaml("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}").value["b"] == {"x": 1, "y": 3}


def test_an_ordered_dict_is_read_and_other_tags_are_not_run(tmp_path):
    text = (
        "!!python/object/apply:collections.OrderedDict\n"
        f"- - - a\n    - !!python/object/apply:os.mkdir ['{tmp_path}/made']\n"
        "  - - b\n    - !!python/tuple [1, 2]\n"
    )
    assert parse_yaml(text).value == {"a": Tagged("python/object/apply:os.mkdir"), "b": [1, 2]}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_may_be_saved_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes("a: é\r\nb: 2\r\n".encode(encoding))
    assert read_yaml(tmp_path / "a.yaml").value == {"a": "é", "b": 2}


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: 1\nb: 2\na: 3", "'a' on line 3 is given twice"),
        ("a: 1\n  b: 2", "line 2 is not valid YAML"),
        ("a: !!int x", "not valid YAML"),
        ("[" * 5000, "limit of 64 levels"),
        ("&a [*a]", "limit of 64 levels"),
        (LAUGHS, "limit of 100,000 values"),
    ],
    ids=["repeat", "syntax", "tag", "deep", "cycle", "laughs"],
)
def test_bad_yaml_is_explained(text, expected):
    with pytest.raises(FormatError, match=expected):
        parse_yaml(text)
