"""A large table goes through machine code, which must give what torch gives."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from torch.autograd import forward_ad

import kolmogorov
from kolmogorov import InputError, load_solver
from kolmogorov.hardware import using_threads
from kolmogorov.native.assembly import vector_width
from kolmogorov.networks.tabular import LEAST_ROWS
from support import ROOT
from untrained import BOXES, untrained

pytestmark = pytest.mark.skipif(not vector_width(), reason="needs AVX2 or AVX-512")
ROWS = 3 * LEAST_ROWS + 37


def table_for(solver, seed=0):
    return solver.domain.sample(ROWS, torch.Generator().manual_seed(seed)).double()


def by_torch(solver, points):
    return torch.cat([solver.values(piece) for piece in points.split(LEAST_ROWS - 1)])


def assert_compiled_and_equal(solver, points):
    for dtype, tolerance in ((torch.float64, 1e-12), (torch.float32, 1e-5)):
        expected = by_torch(solver, points.to(dtype))
        solver.values(points.to(dtype))
        found = solver._tabular[dtype]([points.to(dtype)])
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("activation", ["swiglu", "silu", "relu", "tanh", "gelu"])
@pytest.mark.parametrize(
    "changes",
    [
        {"features": "squares", "output": "softplus", "levels": 4, "factor": 7},
        {"bias": False, "time_features": False, "output": "raw", "residual": False},
        {"architecture": "feedforward", "levels": 1, "output": "scaled", "factor": 0.2},
    ],
)
def test_every_shape_of_network(activation, changes):
    solver = untrained(BOXES, activation=activation, norm="none", **changes)
    assert_compiled_and_equal(solver, table_for(solver))


@pytest.mark.parametrize("problem", ["black_scholes", "heat_paraboloid", f"{ROOT}/examples/exit_time.py:ExitTime"])
def test_a_guide_and_a_boundary(problem):
    solver = kolmogorov.train(problem, steps=5, euler_steps=2)
    points = table_for(solver)
    points[:100, 0], points[50:200, 1:] = solver.domain.low[0], torch.from_numpy(solver.domain.high[1:])
    assert solver.model.guide or solver.model.edge
    assert_compiled_and_equal(solver, points)


@pytest.mark.parametrize("norm", ["batch", "layer"])
def test_torch_computes_what_cannot_be_compiled(norm):
    solver = untrained(BOXES, norm=norm)
    torch.testing.assert_close(solver.values(points := table_for(solver)), by_torch(solver, points))


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_any_layout_in_memory(threads):
    solver = untrained(BOXES, norm="none")
    points = table_for(solver).numpy()
    points[:, 0], points[:, 4] = 0.25, 0.05
    expected = by_torch(solver, torch.from_numpy(points)).numpy()
    with using_threads(threads):
        for found in (
            solver(pd.DataFrame(points, columns=solver.domain.columns)),
            solver(t=0.25, x=points[:, 1:3], a=points[:, 3]),
            solver(t=points[:, 0], x=np.asfortranarray(points[:, 1:3]), a=points[:, 3], rate=0.05),
            solver.values(torch.from_numpy(points).T.contiguous().T),
            solver.values(torch.from_numpy(points).repeat_interleave(2, 0)[::2]),
        ):
            np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("row", [0, LEAST_ROWS + 1, ROWS - 1])
@pytest.mark.parametrize(
    ("value", "message"),
    [(3.001, "outside"), (0.999, "outside"), (np.nan, "outside"), (np.inf, "outside"), (2.95, "not a valid point")],
)
def test_a_bad_row_is_refused_by_its_number(row, value, message):
    solver = untrained(BOXES, lambda p: (p["x"][..., 1] < 2.9) | (p["x"][..., 1] >= 3), norm="none")
    points = table_for(solver)
    points[row, 2] = value
    with pytest.raises(InputError, match=rf"row {row}\b.* {message}"):
        solver.values(points)
    assert solver._tabular[torch.float64]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_derivatives_through_a_large_table_are_not_lost(trained):
    solver = load_solver(trained)
    points = table_for(solver)
    direction, expected = torch.ones_like(points), solver.values_and_slopes(points)[1].sum(1)
    with forward_ad.dual_level():
        forward = forward_ad.unpack_dual(solver.values(forward_ad.make_dual(points, direction))).tangent
    functional = torch.func.jvp(solver.values, (points,), (direction,))[1]
    (backward,) = torch.autograd.grad(solver.values(points.requires_grad_()).sum(), points)
    for found in (forward, functional, backward.sum(1)):
        torch.testing.assert_close(found, expected)


def test_threads_and_copies_of_one_solver_get_their_own_answers(trained):
    solver = load_solver(trained)
    tables = [table_for(solver, seed) for seed in range(8)]
    expected = list(map(solver.values, tables))
    with ThreadPoolExecutor(8) as pool:
        assert all(map(torch.equal, pool.map(solver.values, 5 * tables), 5 * expected))
    for other in (copy.deepcopy(solver), pickle.loads(pickle.dumps(solver))):
        assert other.values(tables[0]).equal(expected[0])
