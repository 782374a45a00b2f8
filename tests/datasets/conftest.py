import pytest

from fastevo.datasets import Columns, load


@pytest.fixture
def read(tmp_path):
    pytest.importorskip("duckdb")

    def read(text, test=None, name="table.csv", target="kind", holdout=None, **columns):
        paths = [tmp_path / name, tmp_path / "test.csv"][: 1 + bool(test)]
        for path, content in zip(paths, (text, test), strict=False):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(*paths, columns=Columns(target, **columns), holdout=holdout)

    return read
