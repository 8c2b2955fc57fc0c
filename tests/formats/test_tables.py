import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlgauge import InputError
from rlgauge.suite.starts import read_starts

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
    "title": "Starts for the café, 2024,,\n,,\n".encode("cp1252") + PLAIN.encode(),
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
        (b"PAR1 and no more", "Parquet file is cut off"),
        (b"PK\x03\x04", "must be saved as CSV"),
    ],
)
def test_a_doubtful_table_is_explained(tmp_path, content, expected):
    with pytest.raises(InputError, match=f"t.csv: .*{expected}"):
        read(tmp_path, content)
