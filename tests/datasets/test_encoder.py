import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone

from fastevo.datasets import TableEncoder


@pytest.mark.parametrize("n_categories", [3, 300])
def test_the_encoder_makes_the_same_features(read, n_categories):
    rows = [[f"town{k % n_categories}", k / 4] for k in range(400)]
    data = read("town,size,kind\n" + "".join(f"{town},{size},a\n" for town, size in rows), keep=["town"])
    assert sp.issparse(data.X) == (n_categories == 300)
    assert abs(data.encoder.transform(np.array(rows, dtype=object)) - data.X).max() == 0


def test_the_encoder_takes_a_data_frame_with_its_own_types(read, tmp_path):
    data = read("zip,paid,kind\n10115,true,a\n80331,FALSE,b\n", categorical=["zip"])
    frame = pd.read_csv(tmp_path / "table.csv")[["zip", "paid"]]
    assert data.encoder.transform(frame).tolist() == data.X.tolist() == [[1, 1, 0], [0, 0, 1]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cells", [(" x", " w"), ("01", "02"), ("1.00", "2.50"), ("None", "some"), ("TRUE", "false")])
def test_the_encoder_finds_categories_as_pandas_reads_them(read, tmp_path, cells):
    data = read("mass, job,kind\n1,{},a\n2,{},b\n".format(*cells), categorical=["job"])
    frame = pd.read_csv(tmp_path / "table.csv")
    assert data.encoder.transform(frame).tolist() == data.X.tolist()


def test_the_encoder_names_what_it_cannot_place(read):
    encoder = read("zip,kind\n01,a\n1,b\n", categorical=["zip"]).encoder
    assert encoder.transform([["1"], ["01"]]).tolist() == [[0, 1], [1, 0]]
    with pytest.warns(UserWarning, match="unknown categories.*'7'"):
        assert encoder.transform([[7]]).tolist() == [[0, 0]]
    with pytest.raises(ValueError, match="several categories"):
        encoder.transform([[1]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"parse_dates": ["day"]}, {"dtype": str}, {"dtype_backend": "numpy_nullable"}])
def test_a_data_frame_gets_the_files_features(read, tmp_path, options):
    cells = zip(
        ["1.5", "?", "3", "", "8"] * 12,
        ["1", "", "3"] * 20,
        ["None", "", "brick", "NA", "Brick", "stone"] * 10,
        [f"${k}.50" for k in range(60)],
        ["2024-01-31", "", "2023-05-01"] * 20,
        ["north"] * 56 + ["a1", "a2", "a3", "a4"],
        strict=True,
    )
    data = read("mass,rooms,wall,price,day,area,kind\n" + "".join(",".join(row) + ",a\n" for row in cells))
    encoder = pickle.loads(pickle.dumps(clone(data.encoder)))
    np.testing.assert_array_equal(encoder.transform(pd.read_csv(tmp_path / "table.csv", **options)), data.X)


def test_rows_without_names_may_have_any_of_the_training_files_layouts(read, tmp_path):
    data = read("".join(f"{10**6 + 7 * k},{k % 2},{k / 4},red\n" for k in range(50)), target="2")
    frame = pd.read_csv(tmp_path / "table.csv", header=None)
    for columns in (frame, frame.drop(columns=1), frame[[2, 3]]):
        assert (
            data.encoder.transform(columns).tolist()
            == data.encoder.transform(columns.values).tolist()
            == data.X.tolist()
        )
    with pytest.raises(ValueError, match="2 or 3 or 4 columns"):
        data.encoder.transform(frame[[2]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("fills"), "lacks the field 'fills'"),
        (lambda state: state["source"].pop("decimal"), "lacks the field 'decimal'"),
        (lambda state: state.update(colour=1), "unknown field 'colour'"),
        (lambda state: state.update(_format=99), "newer release"),
    ],
)
def test_damaged_state_is_refused(change, message):
    state = TableEncoder.for_unnamed(2).__getstate__()
    change(state)
    with pytest.raises(ValueError, match=message):
        TableEncoder([], {}).__setstate__(state)


def test_a_format_1_encoder_has_no_fills():
    encoder = TableEncoder([], {})
    encoder.__setstate__({"names": ["mass"], "categories": {}, "_format": 1})
    with pytest.raises(ValueError, match="Row 2 of 'mass': missing value"):
        encoder.transform([[1.0], [np.nan]])
