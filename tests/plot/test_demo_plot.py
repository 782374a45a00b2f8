from fastevo.cli import demo, demo_runs, main


def test_the_demo_draws_both_strategies_on_both_problems(tmp_path, monkeypatch):
    # The SVMs and the timings have a test of their own.
    monkeypatch.setattr(demo_runs, "warm_up", float)
    for module, name in (demo_runs, "train"), (demo, "_print_trainings"), (demo, "_print_speeds"):
        monkeypatch.setattr(module, name, id)
    monkeypatch.setattr(demo_runs, "time_to_target", dict)
    assert main(["demo", "--plot", str(tmp_path / "race.svg")]) == 0
    picture = (tmp_path / "race.svg").read_text()
    assert [picture.count(text) for text in ("CMA-ES", "simple Gaussian", "Root finding", "Ellipsoid")] == [2, 2, 1, 1]


def test_an_unknown_format_is_refused_before_the_work(capsys):
    assert main(["demo", "--plot", "race.doc"]) == 1
    printed = capsys.readouterr()
    assert "Cannot draw race.doc" in printed.err and not printed.out
