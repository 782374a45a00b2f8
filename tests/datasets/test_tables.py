"""What becomes of a table's columns."""

import numpy as np
import pytest

from fastevo.datasets import Columns, Holdout, load

RNG = np.random.default_rng(0)
MASS = RNG.normal(size=900).round(4)


def table(**columns):
    columns.setdefault("kind", ["a", "b"] * len(next(iter(columns.values()))))
    return "\n".join(";".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=False)])


@pytest.mark.parametrize("gap", ["", " ", "NA", "?", "n/a", "NaN", "null", "#N/A", "\\N"])
def test_gaps(read, gap):
    data = read(table(mass=[1, gap, gap, gap, 2, 9, 100], skin=["red", gap, *["red"] * 5], kind=[*"ababab", gap]))
    assert data.features == ("mass", "skin=(missing)", "skin=red")
    assert data.X.tolist() == [[1, 0, 1], [2, 1, 0], [2, 0, 1], [2, 0, 1], [2, 0, 1], [9, 0, 1]]
    assert [note.rpartition(": ")[2] for note in data.notes[1:]] == ["'skin' (1).", "'mass' (3).", "1."]


def test_fills_and_categories_come_from_the_rows_to_fit(read):
    mass = np.where(RNG.random(40) < 0.5, np.nan, MASS[:40])
    for seed in range(3):
        holdout = Holdout(0.5, stratify=False, seed=seed)
        fitted, held = holdout.split(40, None)
        data = read(table(mass=mass, skin=np.where(np.arange(40) == held[0], "blue", "red")), holdout=holdout)
        assert data.features == ("mass", "skin=red") and "No training row has 'blue'" in " ".join(data.notes)
        np.testing.assert_allclose(data.X_test[:, 0], np.nan_to_num(mass[held], nan=np.nanmedian(mass[fitted])))


def test_a_test_table_is_matched_by_name_and_category(read):
    train = table(mass=[1.5, 2, 7], skin=["red", "green", "red"], kind=["apple", "lime", "plum"])
    data = read(train, "kind;skin;mass\nLime.;red;0,5\nplum;blue;\n;red;3\n")
    assert (data.X_test.tolist(), data.y_test.tolist()) == ([[0.5, 0, 1], [2, 0, 0]], ["lime", "plum"])
    assert "'blue'" in " ".join(data.notes)


LEFT_OUT = {
    "PassengerId": range(1, 901),
    "Unnamed: 0": [*range(300)] * 3,
    "instant": RNG.permutation(900),
    "customerID": [f"{RNG.integers(9999):04}-{RNG.choice(['AB', 'CD'])}{k}" for k in range(900)],
    "Sample code number": RNG.integers(10**6, 10**6 + 9000, 900),
    "name": [f"Person {k % 800}, Mr." for k in range(900)],
    "ticket": [f"{RNG.choice(['', '', '', 'PC ', 'A/5 ', 'STON/O2. '])}{RNG.integers(10**5)}" for _ in range(900)],
    "berth": [f"{'PC ' * (k % 4 == 0)}{RNG.integers(10**5)}" for k in range(900)],
    "cabin": [f"C{k}" if k % 4 == 0 else "" for k in range(900)],
}


@pytest.mark.parametrize("name", LEFT_OUT)
def test_ids_and_names_are_left_out_unless_kept(read, name):
    text = table(**{name: LEFT_OUT[name]}, mass=MASS)
    data = read(text)
    assert data.features == ("mass",) and f"{name!r}. --keep" in data.notes[0]
    assert len(read(text, keep=[name]).features) > 1


@pytest.mark.parametrize("column", [range(1950, 2850), RNG.integers(10**4, 10**6, 900), RNG.integers(0, 900, 900)])
def test_whole_numbers_that_measure_something_stay(read, column):
    assert read(table(amount=column, mass=MASS)).features == ("amount", "mass")


def test_an_index_with_fractions_is_a_quantity_and_an_id_that_repeats_a_category(read):
    assert read(table(index=MASS, store_id=[7, 8] * 450)).features == ("index", "store_id=7", "store_id=8")


def test_a_rank_stays_where_a_count_of_the_rows_does_not(read):
    assert read(table(mass=MASS, rank=RNG.permutation(900), step=range(900))).features == ("mass", "rank")


def test_rare_categories_share_a_feature(read):
    towns = ["Oslo"] * 300 + [f"place {chr(97 + k % 25)}{k % 200}" for k in range(600)]
    data = read(table(town=towns), table(town=["Bergen", "Oslo"]))
    assert data.features == ("town=Oslo", "town=(rare)") and "'town' (200)" in data.notes[1]
    assert (data.X.sum(axis=0).tolist(), data.X_test.tolist()) == ([300, 600], [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    "codes", [("1Story", "1.5Fin", "SLvl"), ("0", "1", "2", "3+"), ("10-19", "20-29"), ("1st", "2nd")]
)
def test_a_few_repeated_codes_are_categories(read, codes):
    assert read(table(style=codes * 5)).features == tuple(f"style={code}" for code in sorted(codes))


@pytest.mark.parametrize("form", ["${:,}", "{} kg", "{}%", "Rs. {}", "{} €"])
def test_one_unit_is_dropped(read, form):
    cells = [form.format(value) for value in (1200.5, 3.25)]
    data = read(table(price=cells), table(price=[*cells, 7]))
    assert data.X_test.tolist() == [*data.X.tolist(), [7]] == [[1200.5], [3.25], [7]]


@pytest.mark.parametrize(
    "days",
    [
        ("1971-01-01", "2000-07-14"),
        ("1971/1/1 00:00", "2000-07-14T02:00:00+02:00"),
        ("01.01.1971", "14.07.2000"),
        ("1/1/71 12:00 AM", "7/14/00"),
        ("1 Jan 1971", "July 14, 2000"),
    ],
)
def test_dates_are_years(read, days):
    np.testing.assert_allclose(read(table(day=days)).X[:, 0], np.array([365, 11152]) / 365.2425)


def test_a_test_table_takes_the_training_tables_order_of_day_and_month(read):
    data = read(table(day=["13/02/2024", "01/02/2024"]), table(day=["01/02/2024"]))
    assert data.X_test[0, 0] == data.X[1, 0] < data.X[0, 0]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1200, "three", 7], "row 2, column 'x': 'three' is not"),
        (["1_2", 3], "'1_2' is not a finite number"),
        ([1, "inf", 3], "'inf' is not a finite number"),
        ([*MASS[:99], "#DIV/0!"], "row 100"),
        ([f"({-value})" if value < 0 else value for value in MASS], "is not a finite number"),
        (["55.3 m2", "12 hectares"], "'12 hectares' is not"),
        (["$5", "$6", "€7"], "'€7' is not"),
        (["5k", "6k", "700"], "'5k' is not"),
        (["01/02/2024", "03/04/2024"], "day or its month first"),
        (["2024-01-31", "2024-02-30", "2024-03-01"], "row 2.*'2024-02-30' is not a date"),
        (["AA", "Aa", "AA"], "'Aa' may be a misspelling of 'AA'"),
        (["", "NA"], "no column to learn from. Left out as empty: 'x'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_cell_that_does_not_fit_is_named(read, cells, message):
    with pytest.raises(ValueError, match=message):
        read(table(x=cells))


def test_spellings_of_a_word_are_merged_unless_kept(read):
    text = table(skin=["red", "Red", "red.", "red", "green"], kind=[">50K", ">50K.", ">50K", "low", "low"])
    data = read(text)
    assert (data.features, set(data.y)) == (("skin=green", "skin=red"), {">50K", "low"})
    assert read(text, keep=["skin"]).X.shape[1] == 4


@pytest.mark.parametrize(
    "labels",
    [
        ["1_12", "11_2"],
        [10**18 + 1, 10**18 + 2],
        [str(10**19 + 1), str(10**19 + 2)],
        ["+", "-"],
        ["none", "hard"],
        [True, False],
    ],
    ids=str,
)
def test_labels_stay_as_they_are(read, labels):
    text = table(mass=[1.5, 2.5], kind=labels)
    data = read(text, text)
    assert repr(data.y.tolist()) == repr(data.y_test.tolist()) == repr(labels)


@pytest.mark.parametrize(
    ("name", "target", "shape"),
    [
        ("penguins.csv", "species", (344, 11)),
        ("AmesHousing.txt", "SalePrice", (2930, 277)),
        ("sonar.csv", "-1", (208, 60)),
        ("breast-cancer-wisconsin.data", "11", (699, 9)),
        ("wisconsin_breast_cancer.csv", "diagnosis", (569, 30)),
        ("auto-mpg.data", "1", (398, 7)),
        ("ozone.txt", "maxO3", (112, 15)),
        ("diabetes.arff", "class", (768, 8)),
    ],
)
def test_public_tables(real_data, name, target, shape):
    assert load(real_data / "tables" / name, columns=Columns(target)).X.shape == shape
