"""Which point each shard of a sweep gets."""

import pytest

from launcher.model import sweeps

GRID = {"lr": ("a", "b"), "seed": ("1", "2", "3")}
POINTS = [{"lr": lr, "seed": seed} for lr in "ab" for seed in "123"]


@pytest.mark.parametrize("sweep", [GRID, POINTS], ids=["grid", "list"])
def test_a_grid_and_the_list_of_its_points_give_the_same_shards(sweep):
    assert [sweeps.point(sweep, shard) for shard in range(sweeps.size(sweep))] == POINTS
    assert [{name: axis.at(n) for name, axis in sweeps.axes(sweep).items()} for n in range(6)] == POINTS
    assert sweeps.spellings("<<sweep.lr>>/<<sweep.other>>", sweep) == [
        "a/<<sweep.other>>",
        "b/<<sweep.other>>",
    ]


@pytest.mark.parametrize("sweep", [{}, ()])
def test_no_sweep(sweep):
    assert (sweeps.size(sweep), sweeps.point(sweep, 7), sweeps.spellings("x", sweep)) == (0, {}, ["x"])
