import re

from scipy.optimize import brentq

from fastevo.cli import main


def test_the_demo_agrees_with_scikit_learn_and_finds_the_root(capsys):
    assert main(["demo"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"gauss +0\.99\d+ .* ms \([\d.]+x\)", printed)
    assert "100.0% of the predictions are the same" in printed
    root = brentq(lambda x: x**5 + 3.4 * 4**x - 6 * x**2 + 4 * x + 1, -1, 0)
    assert f"solved at x = {root:.6f}" in printed
    assert re.search("ellipsoid +CMA-ES .* solved", printed)
