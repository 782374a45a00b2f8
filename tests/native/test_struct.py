import copy

import numpy as np
import pytest

from fastevo._native.jit import jit
from fastevo._native.struct import Array, Scalar, Struct
from fastevo._stored import Schema


class Table(Struct):
    schema = Schema("rows columns cells marks", sum="total")

    rows = Scalar(int)
    columns = Scalar(int)
    total = Scalar(float)
    cells = Array("rows", "columns")
    marks = Array("rows", kind=int)


def add_up(table):
    for row in range(table.rows):
        table.marks[row] = row
        for column in range(table.columns):
            table.total += table.cells[row, column]


def test_compiled_code_shares_the_fields_with_python():
    table = Table(rows=3, columns=5)
    table.assign({"cells": np.arange(15).reshape(3, 5), "total": 0.5})
    jit(add_up)(table)
    assert (table.total, table.marks.tolist()) == (105.5, [0, 1, 2])


@pytest.mark.parametrize("duplicate", [Table.copy, copy.copy, copy.deepcopy])
def test_a_copy_has_its_own_memory(duplicate):
    table = Table(rows=2, columns=2)
    table.cells[:] = 1
    twin = duplicate(table)
    jit(add_up)(twin)
    assert (table.total, twin.total) == (0, 4)


def test_a_state_with_a_wrong_shape_is_refused():
    with pytest.raises(ValueError, match="cells"):
        Table.from_state(Table(rows=2, columns=2).state() | {"columns": 3})


def test_the_state_goes_by_the_schema_which_must_name_every_field():
    table = Table(rows=1, columns=1)
    table.total = 3
    assert table.state()["sum"] == Table.from_state(table.state()).total == 3
    with pytest.raises(TypeError, match="extra"):

        class Wider(Table):
            extra = Scalar(int)
