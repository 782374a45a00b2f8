import gzip
import io
import json
import zipfile

import numpy as np
import pytest
import scipy.sparse as sp

from fastevo.datasets import Columns, load

duckdb = pytest.importorskip("duckdb")

CLEAN = "mass,count,skin,kind\n1.5,1200,red,apple\n-0.25,3,green,lime\n1234.5,7,red,plum\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
X = [[1.5, 1200, 0, 1], [-0.25, 3, 1, 0], [1234.5, 7, 0, 1]]


@pytest.fixture
def read(tmp_path):
    def read(text, test=None, name="table.csv", target="kind", **columns):
        paths = [tmp_path / name, tmp_path / "test.csv"][: 1 + bool(test)]
        for path, content in zip(paths, (text, test), strict=False):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(*paths, columns=Columns(target, **columns))

    return read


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
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    data = read(text)
    assert (data.X.tolist(), data.y.tolist()) == (X, ["apple", "lime", "plum"])
    assert "'skin' is one-hot encoded as 2 features" in data.notes[0]


FAULTS = {
    "empty cell": (CLEAN.replace("-0.25", ""), "row 2, column 'mass': missing value"),
    "NaN": (CLEAN.replace("-0.25", "NaN"), "row 2, column 'mass': missing value 'NaN'"),
    "missing text": (CLEAN.replace("green", "N/A"), "row 2, column 'skin': missing value"),
    "word among numbers": (CLEAN.replace(",3,", ",three,"), "row 2, column 'count': 'three' is not"),
    "short row": (CLEAN.replace(",lime", ""), "row 2, column 'kind': missing value"),
    "long row": (CLEAN.replace("lime", "lime,x"), "row 2, column 5: the row has more fields"),
    "long last row": (CLEAN.replace("plum", "plum,x"), "row 3, column 5: the row has more fields"),
    "late long row": (CLEAN + "1,2,red,plum\n" * 30_000 + "1,2,3,red,plum,x\n", "row 30004, column 5"),
    "open quote": (CLEAN.replace("lime", '"lime'), "row 2, column 'kind': the quote"),
    "currency": ("price,kind\n$5,a\n$6.50,b\n", "row 1, column 'price': '.5' looks like a number"),
    "units": ("mass,kind\n5 kg,a\n6 kg,b\n", "looks like a number"),
    "dates": ("day,kind\n2024-01-05,a\n2024-01-06,b\n", "looks like a number or a date"),
    "long units": ("area,kind\n55.3 m2,a\n12 hectares,b\n", "looks like a number"),
    "named currency": ("price,kind\nRs. 500,a\nkr 20,b\n", "looks like a number"),
    "times": ("at,kind\n2024-01-31T10:00:00,a\n31-Jan-2024,b\n", "looks like a number or a date"),
    "named months": ('at,kind\n"January 5, 2024",a\nMarch 2024,b\n', "looks like a number or a date"),
    "underscore": ("mass,kind\n1_2,a\n3,b\n", "'1_2' is not a finite number"),
    "misspelling": (CLEAN.replace("green", "Red"), "row 2, column 'skin': 'Red' may be a misspelling"),
    "either mark": ("mass;kind\n1,234;a\n2,500;b\n", "ambiguous.*'1,234'.*--decimal"),
    "identifiers": ("id,kind\n" + "".join(f"user{k},a\n" for k in range(1001)), "1,001 different texts"),
    "no such target": (CLEAN.replace("kind", "sort"), "no column 'kind'.*'mass', 'count'"),
    "two targets": (CLEAN.replace("skin", "kind"), "2 columns named 'kind'"),
    "no header": ("1,2,sort\n3,4,kind\n5,6,sort\n", "data above the row"),
    "header only": ("mass,kind\n", "no rows"),
    "empty": ("", "empty"),
}


@pytest.mark.parametrize(("text", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named_with_its_place(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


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


def test_a_test_table_is_matched_by_name_and_category(read):
    data = read(CLEAN, test="kind;skin;count;mass\nlime;red;2;0,5\nplum;blue;4;1\n")
    assert data.X_test.tolist() == [[0.5, 2, 0, 1], [1, 4, 0, 0]]
    assert data.y_test.tolist() == ["lime", "plum"]
    assert "'blue'" in data.notes[-1]


@pytest.mark.parametrize("n_categories", [3, 300])
def test_the_encoder_makes_the_same_features(read, n_categories):
    rows = [[f"town{k % n_categories}", k / 4] for k in range(400)]
    data = read("town,size,kind\n" + "".join(f"{town},{size},a\n" for town, size in rows))
    assert sp.issparse(data.X) == (n_categories == 300)
    assert abs(data.encoder.transform(np.array(rows, dtype=object)) - data.X).max() == 0


def test_the_encoder_takes_a_data_frame_with_its_own_types(read, tmp_path):
    data = read("zip,paid,kind\n10115,true,a\n80331,FALSE,b\n", categorical=["zip"])
    frame = pytest.importorskip("pandas").read_csv(tmp_path / "table.csv")[["zip", "paid"]]
    assert data.encoder.transform(frame).tolist() == data.X.tolist() == [[1, 1, 0], [0, 0, 1]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cells", [(" x", " w"), ("01", "02"), ("1.00", "2.50"), ("None", "some"), ("TRUE", "false")])
def test_the_encoder_finds_categories_as_pandas_reads_them(read, tmp_path, cells):
    data = read("mass, job,kind\n1,{},a\n2,{},b\n".format(*cells), categorical=["job"])
    frame = pytest.importorskip("pandas").read_csv(tmp_path / "table.csv")
    assert data.encoder.transform(frame).tolist() == data.X.tolist()


def test_the_encoder_names_what_it_cannot_place(read):
    encoder = read("zip,kind\n01,a\n1,b\n", categorical=["zip"]).encoder
    assert encoder.transform([["1"], ["01"]]).tolist() == [[0, 1], [1, 0]]
    with pytest.warns(UserWarning, match="unknown categories.*'7'"):
        assert encoder.transform([[7]]).tolist() == [[0, 0]]
    with pytest.raises(ValueError, match="several categories"):
        encoder.transform([[1]])


@pytest.mark.parametrize("separator", [";", "\t"])
def test_a_test_table_that_fits_either_mark_takes_the_training_tables(read, separator):
    train, test = "a;b;kind\n1,5;1.200;0\n2,5;3.100;1\n", "a;b;kind\n1;1.200;0\n"
    data = read(train.replace(";", separator), test.replace(";", separator))
    assert data.X[0, 1] == data.X_test[0, 1] == 1200 and "comma is read as the decimal mark" in data.notes[0]


def test_labels_with_underscores_stay_apart(read):
    assert read("mass,kind\n1,1_12\n2,11_2\n").y.tolist() == ["1_12", "11_2"]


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
