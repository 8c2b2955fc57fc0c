import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlgauge
from rlgauge import InputError
from rlgauge.formats.tables import reading
from rlgauge.suite.starts import read_starts
from tests import envs

SEEDS = [7, 1234, 9]
OPTIONS = [
    '{"hard": true, "x_init": 0.5}',
    '{"hard": false, "x_init": -1.25}',
    '{"hard": true, "x_init": 2.0}',
]
PLAIN = "seed,x_init,hard\n7,0.5,true\n1234,-1.25,false\n9,2,true\n"
GERMAN = "seed;x_init;hard\r\n7;0,5;WAHR\r\n1.234;-1,25;FALSCH\r\n9;2;WAHR\r\n"
SAME = {
    "plain": PLAIN,
    "semicolons and decimal commas": GERMAN,
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "utf-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "old mac": PLAIN.replace("\n", "\r"),
    "title": "Starts for the café, 2024,,\n,,\n" + PLAIN,
    "spaces before quotes": PLAIN.replace(",0.5,", ', "0.5", '),
    "short and long rows": PLAIN.replace("hard", "hard,").replace("false", "false,,,"),
    "title above semicolons": "Starts, all of them\n" + GERMAN,
    "separator hint": "sep=;\n" + GERMAN,
    "blank rows and columns": PLAIN.replace("\n", ",,\n\n,,,,\n"),
    "letter case and spaces": PLAIN.replace("seed,x_init,hard", " SEED , X Init ,Hard").replace(
        "true", "TRUE"
    ),
    "quoted": 'seed,x_init,hard\n"7","0,5",true\n1234,"\u22121,25",false\n9.0,2,true\n'.replace(
        "9.0", "9"
    ),
    "thousands": PLAIN.replace("1234", '"1,234"').replace("9,", "9.0,"),
    "pandas index": ",seed,x_init,hard\n0,7,0.5,True\n1,1234,-1.25,False\n2,9,2.0,True\n",
    "joined files": PLAIN.replace("9,", "seed,x_init,hard\n# more\n9,"),
    "pasted": f"```csv\n{PLAIN}```\n".replace("1234", "1.234E+03"),
    "json lines": "".join(
        f'{{"seed": {s}, {o[1:]}\n\n' for s, o in zip(SEEDS, OPTIONS, strict=True)
    ),
}


def read(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    starts = read_starts(tmp_path / "t.csv", root=0)
    return starts.seeds.tolist(), starts.options.tolist()


@pytest.mark.parametrize("form", SAME)
def test_each_way_to_save_a_table_reads_the_same(tmp_path, form):
    assert read(tmp_path, SAME[form]) == (SEEDS, OPTIONS)


def test_parquet(tmp_path):
    table = pa.table({"Seed": SEEDS, "x_init": [0.5, -1.25, 2], "hard": [True, False, True]})
    pq.write_table(table, tmp_path / "t.parquet")
    assert read(tmp_path, (tmp_path / "t.parquet").read_bytes()) == (SEEDS, OPTIONS)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("My starts\nx\n0,5\n1\n", ['{"x": 0.5}', '{"x": 1.0}']),
        ("mode\neasy\nhard\n", ['{"mode": "easy"}', '{"mode": "hard"}']),
        ('m,M,goalPos\n1,2,"[1, 2]"\n', ['{"M": 2, "goalPos": [1, 2], "m": 1}']),
        ("a,x,b\np,,q\nr,3,s\n", ['{"a": "p", "b": "q"}', '{"a": "r", "b": "s", "x": 3}']),
        ('{"Seed": 1, "T": 5}', ['{"T": 5}']),
        ("a,b\n5%,\n", ['{"a": 0.05}']),
        ("Title\nseed\n3\n", [None]),
        ("Seed,G,Goal\n1,2,3\n", ['{"G": 2, "goal": 3}']),
        ("map,x\n007,1\n100,2\n", ['{"map": "007", "x": 1}', '{"map": "100", "x": 2}']),
        ("seed,map\n1,0x1F\n", ['{"map": "0x1F"}']),
        ('seed,note\n1,"two\nlines"\n2,#1\n', ['{"note": "two\\nlines"}', '{"note": "#1"}']),
    ],
)
def test_tables_of_other_shapes(tmp_path, content, options):
    assert read(tmp_path, content)[1] == options


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "it is empty"),
        ("seed,x\n", "it has no rows"),
        ("1,2\n3,4\n", "line 1 holds values, and there is no header"),
        ("seed,x\n1,0,5\n", "line 2 has 3 values, and the header on line 1 names 2"),
        ("seed;x\n1;1,234\n", "line 2 has '1,234' for x: nothing shows whether"),
        ("seed;x\n1;0,5\n2;0.5\n", "mixes decimal points and commas"),
        ("seed,x\n1,1\n2,#N/A\n3,2\n", "line 3 has '#N/A' for x, whose other values are numbers"),
        ("seed,x\n1,1\n\n,2\n", "line 4 has no seed"),
        ("seed\n1.5\n", "line 2 has the seed 1.5"),
        ("seed\n-1\n", "the seed -1"),
        ("seed\n1.23457E+09\n", "a spreadsheet may have rounded it"),
        ("seed,Seed\n1,2\n", "twice"),
        ("seed,x\n1,nan\n", "line 2 holds something other than finite numbers"),
        ('{"seed": 1}\n{"seed": \n', "on line 2, its JSON is not valid"),
        ('Starts\n{"seed": 1, "x": 2}\n{"seed": 2, "x": 2}\n', "line 2 is JSON"),
        ('// mine\n{"x": 1}\n{"x": "n/a"}\n', "line 3 has text for x"),
        ('seed,goal\n1,"(3,4)"\n', r"write a list as \[3, 4\]"),
        ('seed,map\n1,"easy\n2,hard\n', "a quote on line 2 is never closed"),
        (b"PAR1 and no more", "it is cut off or damaged"),
        ("seed,x\n1,(3)\n", "a negative number with its sign"),
        ("seed,x\n1,80%\n2,85\n", "line 3 has '85' for x, and others have a percent sign"),
        ("map,x\n# 1,5\nb,6\n", "line 2 starts with # and has values like a row"),
        ("seed,map\n1,Базовый\n".encode("cp1251"), "not UTF-8 text near .*1,"),
        (gzip.compress(PLAIN.encode(), mtime=0), "its name must end in .gz"),
        (b"PK\x03\x04", "must be saved as CSV"),
    ],
)
def test_a_doubtful_table_is_explained(tmp_path, content, expected):
    with pytest.raises(InputError, match=f"t.csv: .*{expected}"):
        read(tmp_path, content)


@pytest.mark.parametrize("suffix", reading.COMPRESSIONS)
@pytest.mark.parametrize("form", ["semicolons and decimal commas", "json lines"])
def test_a_compressed_table(tmp_path, form, suffix):
    path = tmp_path / f"t.csv{suffix}"
    with pa.output_stream(path, reading.COMPRESSIONS[suffix]) as file:
        file.write(SAME[form].encode())
    assert read_starts(path, root=0).options.tolist() == OPTIONS
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(InputError, match="cut off or damaged"):
        read_starts(path, root=0)


def test_batches_keep_their_rows_their_lines_and_the_decimal_mark(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_BLOCK_BYTES", 30)
    rows = ["0,5;a"] * 5 + ["", '2;"b\n' + "b" * 60 + '"'] + ["1,250;c"] * 20
    (path := tmp_path / "t.csv").write_text("\n".join(["x;name", *rows]))
    tables = list(reading.stream_table(path))
    assert len(tables) > 3
    assert [x for table in tables for x in table.values("x")] == [0.5] * 5 + [2] + [1.25] * 20
    assert [line for table in tables for line in table.lines] == [2, 3, 4, 5, 6, *range(8, 29)]


@pytest.mark.parametrize(
    ("limit", "value", "said"),
    [("MAX_TABLE_BYTES", 2**22, "larger than the limit"), ("MAX_TABLE_CELLS", 999, "more cells")],
)
def test_a_small_file_that_unpacks_past_a_limit_is_refused(
    tmp_path, monkeypatch, limit, value, said
):
    monkeypatch.setattr(reading, limit, value)
    (path := tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"seed,x\n" + b"1,2\n" * 2**21))
    with pytest.raises(InputError, match=said):
        read_starts(path, root=0)


@pytest.mark.parametrize(
    ("header", "key"), [("G", "G"), ("GOAL", "goal"), ("T_MAX", "T_MAX"), ("Goal X", "goal_x")]
)
def test_a_column_reaches_the_option_that_it_names(tmp_path, header, key):
    (tmp_path / "t.csv").write_text(f"{header}\n5\n")
    assert pays_option(tmp_path / "t.csv", key).returns.tolist() == [5]


def test_a_symbol_in_another_case_is_not_taken_for_it(tmp_path):
    (tmp_path / "t.csv").write_text("G\n5\n")
    with pytest.raises(rlgauge.Error, match="has the column G, and the environment asks for g"):
        pays_option(tmp_path / "t.csv", "g")


def pays_option(starts, key):
    class Pays(envs.Count):
        def begin(self):
            self.length, self.paid = 1, self.options.get(key, 0)

        def pay(self, action):
            return self.paid

    condition = {"env": Pays, "starts": starts}
    return rlgauge.run({"policies": "random", "conditions": condition}, on_error="raise")
