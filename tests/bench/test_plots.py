"""`plot`, on made-up records. The notebooks' tests run it and `plot_episode` on real ones."""

import pytest

import kshotbench
from helpers import simulated, store_all
from kshotbench import InputError


@pytest.fixture(autouse=True)
def records(isolated):
    store_all([*simulated("good", 90, seeds=1), *simulated("poor", 60, seeds=1)])


def test_a_figure_has_the_records_values_and_shows_itself():
    (figure,) = kshotbench.plot(kind="accuracy", methods="poor")
    (mean,) = figure.axes[0].lines[0].get_xdata()
    assert mean == pytest.approx(kshotbench.report(methods="poor")["accuracy"].item())
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_weak_method_does_not_squash_the_strong_ones_together():
    store_all(simulated("best", 99, seeds=1))
    (panel,) = kshotbench.plot(kind="accuracy")[0].axes
    means = [(mean, 0) for mean in sorted(kshotbench.report()["accuracy"])]
    poor, good, best = (panel.transScale + panel.transLimits).transform(means)[:, 0]
    assert 0 < poor < good < best < 1
    assert best - good > 0.4  # On a linear axis, they are a fifth of it apart.
    assert panel.get_xlabel() == "test accuracy, % (log of error)"


@pytest.mark.parametrize(
    "call,options,words",
    [
        ("plot", {"kind": "curve"}, "Did you mean 'curves'"),
        ("plot", {"kind": "traces"}, "They give: leaderboard"),
        ("plot_episode", {"method": "god"}, "Did you mean 'good'"),
        ("plot_episode", {"method": "good", "episode": 200}, "Give 0 to 199"),
    ],
)
def test_bad_input_gets_one_line(call, options, words):
    with pytest.raises(InputError, match=words):
        getattr(kshotbench, call)(**options)
