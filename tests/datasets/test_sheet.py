"""A table's layout and the notation of its numbers: the clean file's result, or a message that names the cause."""

import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pytest

from fastevo.datasets import Columns, load, sheet

duckdb = pytest.importorskip("duckdb")

CLEAN = "mass,count,skin,kind\n1.5,1200,red,apple\n-0.25,3,green,lime\n1234.5,7,red,plum\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
X = [[1.5, 1200, 0, 1], [-0.25, 3, 1, 0], [1234.5, 7, 0, 1]]


ROWS = CLEAN.partition("\n")[2]
FILLER = "1,2,red,plum\n" * 30_000
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "commas in names": EUROPEAN.replace("mass;count", "mass, g;count, all"),
    "thousands points": EUROPEAN.replace("1234", "1.234").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("1200", '"1,200"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "blank rows": CLEAN.replace("\n", "\n\n , \n,,,\n"),
    "title": "Fruit by mass, kind\n\n" + CLEAN,
    "title over semicolons": "Fruit, 2024\n" + EUROPEAN,
    "title that names the target": "Fruit,kind\n" + CLEAN,
    "export notes": "# exported today\n# by: a; b\n" + CLEAN,
    "spaces and capitals": CLEAN.replace(",", " , ").replace("kind", "Kind"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "index column": "," + CLEAN.replace("\n", "\n7,", 3),
    "index that pandas named": "Unnamed: 0,"
    + CLEAN.replace("\n1.5", "\n0,1.5").replace("\n-", "\n1,-").replace("\n123", "\n2,123"),
    "separator after the header": CLEAN.replace("kind", "kind,"),
    "separator after the rows": "mass,count,skin,kind\n" + ROWS.replace("\n", ",\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "aligned": " " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "aligned, with a tab": CLEAN.replace(",red", '\t"red"').replace(",green", '\t"green"').replace(",", "  "),
    "NumPy's header": "# " + CLEAN.replace(",", " "),
    "R": '"mass" "count" "skin" "kind"\n"1" 1.5 1200 "red" "apple"\n'
    '"2" -0.25 3 "green" "lime"\n"5" 1234.5 7 "red" "plum"\n',
    "total": CLEAN + "Total,1210,,\n",
    "short total and mean": CLEAN + '\n"Grand total",1210\nMean,403\n\n',
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    data = read(text)
    assert (data.X.tolist(), data.y.tolist()) == (X, ["apple", "lime", "plum"])
    assert "'skin' (2)" in data.notes[0]


def test_blocks_of_the_copy_may_end_anywhere(read, monkeypatch):
    for size in (1, 17, 40):
        monkeypatch.setattr(sheet, "_BLOCK_CHARACTERS", size)
        for name in ("blank rows", "aligned", "no last line end", "title", "total"):
            assert read(SAVED[name]).X.tolist() == X


FAULTS = {
    "short row": (CLEAN.replace(",lime", ""), "line 3 has only 3 of the 4 fields"),
    "short row among closing separators": (CLEAN.replace("\n", ",\n").replace(",3,", ","), "line 3 has only 4"),
    "long row": (CLEAN.replace("lime", "lime,x"), "line 3 has more than the 4 fields"),
    "long last row": (CLEAN.replace("plum", "plum,x"), "line 4 has more"),
    "late long row": (CLEAN + FILLER + "1,2,3,red,plum,x\n", "line 30005 has more"),
    "late row with a gap and a further field": (CLEAN + FILLER + "1,2,red,plum,,x\n", "line 30005 has more"),
    "short row below a title": ("Fruit\n\n" + CLEAN.replace(",lime", ""), "line 5 has only"),
    "a name too few": ("mass,skin,kind\n7,5,x,a\n3,5,x,b\n9,1,x,b\n", "row 1, column 4: the row has more"),
    "open quote": (CLEAN.replace("lime", '"lime'), "line 3 has a quote"),
    "open quote in a long file": (CLEAN.replace("green", '"green') + FILLER, "line 3 has a quote"),
    "late open quote": (CLEAN + FILLER + '1,2,"red,plum\n1,2,red,plum\n', "line 30005 has a quote"),
    "backslash before a quote": (CLEAN.replace("green", '"gr\\"een"'), "line 3 has a quote"),
    "digits after a quote": (CLEAN.replace(",3,", ',"2"5,'), "line 3 has a quote"),
    "words after a quote": (CLEAN.replace(",", "\t").replace("green", '"Big" fish'), "line 3 has a quote"),
    "quotes that pair across rows": (CLEAN.replace("green", '"green').replace("red,plum", 'red",plum'), "runs on"),
    "either mark": ("mass;skin;kind\n1,234;x;a\n2,500;x;b\n", "ambiguous.*'1,234'.*--decimal"),
    "points that may group": ("mass,skin,kind\n1.234,x,a\n987,x,a\n12.500,x,b\n", "ambiguous.*--decimal"),
    "an ignored comma": ('mass,skin,kind\n"1,234","1,2",a\n"2,500","3,4",b\n', "ambiguous"),
    "an ignored point": ("mass;skin;kind\n1.234;01.02;a\n2.500;03.04;b\n", "ambiguous"),
    "both marks": ("a;b;skin;kind\n1.5;1,5;x;a\n2.5;2,5;x;b\n", "'1.5' in 'a' has a decimal point"),
    "no such target": (CLEAN.replace("kind", "sort"), "no column 'kind'.*'mass', 'count'"),
    "two targets": (CLEAN.replace("count", "kind"), "2 columns named 'kind'"),
    "no header": ("1,2,sort\n3,4,kind\n5,6,sort\n", "no column 'kind'. It has no header"),
    "LIBSVM text": ("1 1:0.5 2:1\n-1 1:2 2:3\n", "LIBSVM text"),
    "header only": ("mass,skin,kind\n", "no rows"),
    "empty": ("", "empty"),
}


@pytest.mark.parametrize(("text", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named_even_in_an_ignored_column(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, ignore=["skin"])


def test_a_cell_may_have_several_lines(read):
    assert read(CLEAN.replace("green", '"pale,\n\ngreen"')).features[2] == "skin=pale,\n\ngreen"


def test_a_wrong_checksum_is_refused(read):
    damaged = bytearray(gzip.compress(CLEAN.encode()))
    damaged[-6] ^= 1
    with pytest.raises(ValueError, match="CRC"):
        read(bytes(damaged), name="table.csv.gz")


def test_total_is_a_category_where_other_rows_have_it(read):
    assert len(read("sex,n,kind\nTotal,1,a\nmale,2,b\nTotal,4,a\n").y) == 3


def test_a_last_row_of_sums_is_left_out_whatever_its_label(read):
    rows = "".join(f"north,{k * k},{k / 2}\n" for k in range(8))
    data = read(f"area,size,kind\n{rows}Summe,140,14\n")
    assert data.y.max() == 3.5 and "sums" in data.notes[-1]


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "   "])
@pytest.mark.parametrize("target", ["4", "-1"])
def test_a_table_with_no_header(read, separator, target):
    text = (ROWS + "4,-1,red,lime\n").replace(",", separator)
    for rows in (text, "".join(reversed(text.splitlines(keepends=True))), "Fruit\n" + text):
        data = read(rows, target=target)
        assert sorted(data.X.tolist()) == sorted([*X, [4, -1, 0, 1]])
        assert data.features[0] == "column 1"


@pytest.mark.parametrize("header", ["", "mass;size\n", "0;1;2\n"])
def test_a_position_with_decimal_commas(read, header):
    rows = "1,5;2,5;1\n3,5;4,5;2\n" if header.count(";") != 1 else "1,5;1\n3,5;2\n"
    data = read(header + rows, target="-1")
    assert (data.X[:, 0].tolist(), data.y.tolist()) == ([1.5, 3.5], [1, 2])


def test_a_table_of_words_has_a_header_only_if_its_first_row_stands_out(read):
    rows = "p,x,s\ne,x,y\ne,b,s\np,b,y\n" * 10
    assert len(read(rows, target="1").y) == len(read("class,cap,skin\n" + rows, target="1").y) == 40


def test_an_unclear_first_row_needs_the_option(read):
    text = "mass,2019,2020\n1,2,3\n4,5,6\n"
    with pytest.raises(ValueError, match="--header or --no-header"):
        read(text, target="-1")
    assert read(text, target="2020", header=True).y.tolist() == read(text, target="mass").X[:, 1].tolist() == [3, 6]


def test_a_name_that_is_another_columns_position_is_ambiguous(read):
    with pytest.raises(ValueError, match="-1 is the column of that name, and -2 the one"):
        read("0,1,2\n1,2,3\n4,5,6\n", target="2")


@pytest.mark.parametrize("text", ['"","x"\n"1",0.5\n"2",1.5\n', "#,x\n,0.5\n,1.5\n", "#F00,0.5\n#F00,1.5\n"])
def test_a_first_row_is_no_title_if_it_is_as_wide_as_the_others(read, text):
    data = read(text, target=None, unlabelled=True)
    assert data.X[:, 0].tolist() == [0.5, 1.5] and "title" not in " ".join(data.notes)


def test_a_year_is_a_name_where_it_is_no_position(read):
    assert read("2018,2019,2020\n1,2,3\n4,5,6\n", target="2020").y.tolist() == [3, 6]


def test_arff(read):
    text = """% Fruit
@RELATION fruit
@attribute 'dry mass' real
@ATTRIBUTE grade {1, 2}
@attribute note string
@attribute kind{apple,'key lime'}

@data
1.5, 1, 'it\\'s, ripe', apple
% a remark
?,2,sour,'key lime'
"""
    data = read(text, name="fruit.arff", ignore=["note"])
    assert data.features == ("dry mass", "grade=1", "grade=2")
    assert (data.X.tolist(), data.y.tolist()) == ([[1.5, 1, 0], [1.5, 0, 1]], ["apple", "key lime"])


def test_a_wide_table(read):
    values = np.random.default_rng(0).normal(size=(3, 1200)).round(4)
    data = read("\n".join(",".join(map(str, row)) for row in values), target="1")
    np.testing.assert_array_equal(np.column_stack([data.y, data.X]), values)


def test_a_late_decimal_mark_counts(read):
    assert read("mass;kind\n" + "1;a\n" * 5000 + "2,5;b\n1.200;b\n").X[-2:, 0].tolist() == [2.5, 1200]


@pytest.mark.parametrize("train", ["mass,kind\n1.5,a\n", "mass;kind\n1.5;a\n"])
def test_a_test_table_does_not_inherit_thousands_that_the_training_table_lacks(read, train):
    with pytest.raises(ValueError, match="ambiguous"):
        read(train, "mass;kind\n1,500;a\n")


def test_parquet_names_that_differ_in_case(tmp_path):
    duckdb.sql("SELECT {'a': [1]} nest, 1.5 Y, 7 z").write_parquet(str(path := tmp_path / "a.parquet"))
    path.write_bytes(path.read_bytes().replace(b"\x18\x01z", b"\x18\x01y"))  # DuckDB itself would rename it.
    data = load(path, columns=Columns("y", ignore=["nest"]))
    assert (data.features, data.X.tolist(), data.y.tolist()) == (("Y",), [[1.5]], [7])


def test_parquet_types(tmp_path):
    rows = "(1.5::FLOAT, true, DATE '1971-01-01', 2**62::BIGINT), (NULL, false, NULL, 3)".replace(
        "2**62", str(2**62 + 1)
    )
    duckdb.sql(f"FROM (VALUES {rows}) t(a, b, c, kind)").write_parquet(str(tmp_path / "a.parquet"))
    data = load(tmp_path / "a.parquet", columns=Columns("kind"))
    assert data.X.round(2).tolist() == [[1.5, 1, 1], [1.5, 0, 1]] and data.y.tolist() == [2**62 + 1, 3]


def workbook():
    with zipfile.ZipFile(stored := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("xl/worksheets/sheet1.xml"), CLEAN * 9, zipfile.ZIP_DEFLATED)
    return stored.getvalue()


NOT_UTF_8 = {
    "cp1252.csv": CLEAN.replace("red", "röd").encode("cp1252"),
    "header.csv": CLEAN.replace("mass", "Größe").encode("cp1252"),
    "late.csv": (CLEAN + "1,2,red,plum\n" * 30_000 + "1,2,röd,plum\n").encode("cp1252"),
    "utf-16.txt": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "book.xlsx": workbook(),
}


@pytest.mark.parametrize("name", NOT_UTF_8)
def test_what_is_not_utf_8_gets_one_clean_line(read, tmp_path, name):
    with pytest.raises(ValueError, match="UTF-8") as caught:
        read(NOT_UTF_8[name], name=name)
    assert str(caught.value) == f"{tmp_path / name} is not text in UTF-8. Save it as CSV UTF-8."


def test_options_settle_what_the_file_does_not(read):
    text = "mass;zip;id;kind\n1,234;10;x1;0\n2,500;2b;x2;1\n"
    options = {"categorical": ["zip"], "ignore": ["id"]}
    assert read(text, decimal=",", **options).X.tolist() == [[1.234, 1, 0], [2.5, 0, 1]]
    assert read(text, decimal=".", **options).X[:, 0].tolist() == [1234, 2500]


def test_a_target_is_needed_unless_waived(read):
    with pytest.raises(ValueError, match=r"'mass', 'count', 'skin', 'kind' with --target"):
        read(EUROPEAN, target=None)
    data = read("Fruit, 2024\n" + EUROPEAN, target=None, ignore=["kind"], unlabelled=True)
    assert (data.X.tolist(), data.y) == (X, None)


@pytest.mark.parametrize("separator", [";", "\t"])
def test_a_test_table_that_fits_either_mark_takes_the_training_tables(read, separator):
    train, test = "a;b;kind\n1,5;1.200;0\n2,5;3.100;1\n", "a;b;kind\n1;1.200;0\n"
    data = read(train.replace(";", separator), test.replace(";", separator))
    assert data.X[0, 1] == data.X_test[0, 1] == 1200 and "comma is read as the decimal mark" in data.notes[0]


@pytest.mark.parametrize("index", ["__index_level_0__", "id"])
def test_the_index_that_pandas_writes_to_parquet_is_no_feature(tmp_path, index):
    rows = f"SELECT * FROM (VALUES (1.5, 'a', 7), (2.5, 'b', 3)) cells(mass, kind, {index})"
    metadata = json.dumps({"index_columns": [index]})
    duckdb.sql(f"COPY ({rows}) TO '{tmp_path / 'a.parquet'}' (KV_METADATA {{pandas: '{metadata}'}})")
    data = load(tmp_path / "a.parquet", columns=Columns("kind"))
    assert data.X.tolist() == [[1.5], [2.5]] and index in data.notes[0]


def test_names_stay_text(read, tmp_path):
    target = "k\"'); DROP TABLE cells; --"
    (tmp_path / "it's a1.csv").write_text("other,columns\n1,2\n")
    text = CLEAN.replace("kind", '"' + target.replace('"', '""') + '"')
    assert read(text, name="it's a[1].csv", target=target).X.tolist() == X


def test_parquet_and_compressed_tables(read, tmp_path):
    assert read(gzip.compress(CLEAN.encode()), name="table.csv.gz").X.tolist() == X
    assert read(lzma.compress(CLEAN.encode()), name="table.csv.xz").X.tolist() == X
    duckdb.read_csv(str(tmp_path / "table.csv.gz")).write_parquet(str(tmp_path / "table.parquet"))
    data = load(tmp_path / "table.parquet", columns=Columns("kind"))
    assert (data.X.tolist(), data.features) == (X, ("mass", "count", "skin=green", "skin=red"))


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ","), ("\t", ",")])
def test_random_numbers_come_back_exactly(read, separator, mark):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(50, 4)) * 10.0 ** rng.integers(-20, 20, (50, 4))
    lines = [["a", "b", "c", "kind"], *([repr(v).replace(".", mark) for v in row] for row in values.tolist())]
    data = read("\n".join(map(separator.join, lines)))
    np.testing.assert_array_equal(np.column_stack([data.X, data.y]), values)


def test_ctrl_c_during_a_query_stays_an_interrupt(read, monkeypatch):
    def interrupted(self):
        raise RuntimeError("Query interrupted")

    monkeypatch.setattr(sheet._TextSheet, "load", interrupted)
    with pytest.raises(KeyboardInterrupt):
        read(CLEAN)
