import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

from kolmogorov import Box, InputError, Solver, load_solver
from kolmogorov.problems.loading import ProblemSpec
from kolmogorov.simulation.shortcuts import closed_form
from untrained import BOXES, untrained

POINT = {"t": 0.5, "x": 9.5, "sigma": 0.35, "strike": 11.0}


@pytest.fixture(scope="module")
def solver(trained):
    return load_solver(trained)


def test_scalars_arrays_tensors_and_frames_agree(solver):
    value = solver(**POINT)
    assert isinstance(value, float)
    grid = solver(**POINT | {"t": np.array([[0.1], [0.5]]), "x": [9, 9.5, 10]})
    assert grid.shape == (2, 3) and grid[1, 1] == pytest.approx(value, rel=1e-6)
    frame = pd.DataFrame([{"name": "a", **{key.upper(): v for key, v in reversed(POINT.items())}}], index=[7])
    assert solver(frame).to_dict() == {7: pytest.approx(value, rel=1e-6)}
    assert solver(**POINT | {"x": []}).shape == (0,)
    x = torch.tensor(9.5, dtype=torch.float64, requires_grad=True)
    solver(**POINT | {"x": x}).backward()
    assert x.grad.item() == pytest.approx(solver.greeks(**POINT)["du_dx"], rel=1e-5)


def test_greeks_are_in_the_users_units(solver):
    problem, point = ProblemSpec("black_scholes").build(), torch.tensor(list(POINT.values()), dtype=torch.float64)
    slopes = torch.autograd.functional.jacobian(lambda x: closed_form(problem, x[None])[0], point)
    hessian = torch.autograd.functional.hessian(lambda x: closed_form(problem, x[None])[0], point)
    greeks = solver.greeks(**POINT)
    assert [greeks[f"du_d{name}"] for name in POINT] == pytest.approx(slopes.tolist(), rel=0.02)
    assert solver.second_derivative("x", "x", **POINT) == pytest.approx(hessian[1, 1].item(), rel=0.15)
    assert all(np.isfinite(value) for value in solver.greeks(**POINT | {"t": 0}).values())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": [9.5, 10.5]}, r"row 1, column x: 10.5 is outside the trained range \[9, 10\]"),
        ({"t": float("nan")}, "column t: nan"),
        ({"strik": 1}, "Did you mean strike"),
        ({"x": [9, 9.5], "t": [0, 0.1, 0.2]}, "do not broadcast"),
        ({"x": "high"}, "x must hold numbers"),
    ],
)
def test_bad_inputs_are_refused(solver, changes, message):
    with pytest.raises(InputError, match=message):
        solver(**POINT | changes)


def test_the_bounds_are_inside_and_extrapolation_is_a_choice(solver, trained):
    assert solver(t=1, x=10, sigma=[0.1, 0.6], strike=12).shape == (2,)
    assert load_solver(trained, extrapolate=True)(**POINT | {"x": 10.1}) < solver(**POINT)


def test_a_damaged_or_pickled_file_is_refused(trained, tmp_path):
    file = shutil.copytree(trained, tmp_path / "copy") / "solver.safetensors"
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(InputError, match="cut short"):
        load_solver(file.parent)
    torch.save({"weights": torch.ones(1)}, file)
    with pytest.raises(InputError, match="damaged"):
        load_solver(file.parent)


@pytest.mark.parametrize("kind", ["onnx", "pt2"])
def test_an_export_gives_the_same_values_at_any_batch_size(cli, solver, trained, kind):
    assert cli("export", trained, "--format", kind, "--out", f"model.{kind}")[0] == 0
    points = solver.domain.sample(1000, torch.Generator().manual_seed(0))
    expected = solver.values(points).numpy()
    points[1, 1], expected[1] = 20, np.nan
    if kind == "onnx":
        session = onnxruntime.InferenceSession("model.onnx")
        found = [session.run(["u"], {"points": points[:count].numpy()})[0] for count in (1, 1000)]
    else:
        np.save("points.npy", points.numpy())
        program = """
import sys, numpy as np, torch
sys.modules["kolmogorov"] = None
model, points = torch.export.load("model.pt2").module(), torch.tensor(np.load("points.npy"))
np.savez("found.npz", model(points[:1]), model(points))
"""
        subprocess.run([sys.executable, "-c", program], check=True)
        found = list(np.load("found.npz").values())
    for values in found:
        np.testing.assert_allclose(values, expected[: len(values)], atol=1e-5)


@pytest.mark.parametrize("activation", ["swiglu", "silu", "relu", "tanh", "gelu"])
@pytest.mark.parametrize(
    "changes",
    [
        {"features": "squares", "output": "softplus", "levels": 4},
        {"norm": "batch", "bias": False, "time_features": False, "output": "raw"},
        {"norm": "layer"},
        {"residual": False, "output": "scaled"},
        {"architecture": "feedforward", "levels": 1},
    ],
)
def test_one_point_gives_what_a_batch_gives(activation, changes):
    solver = untrained(BOXES, activation=activation, **changes)
    alone, batch = solver.greeks(t=0.3, x=[1.5, 2], a=0.02), solver.greeks(t=[0.3], x=[1.5, 2], a=0.02)
    assert alone == pytest.approx({name: value[0] for name, value in batch.items()}, rel=1e-9, abs=1e-13)
    assert solver(t=0.3, x=np.array([1.5, 2]), a=0.02) == pytest.approx(batch["u"][0], rel=1e-12)


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (np.array([9.5]), "float64"),
        ([9.5], "float64"),
        (np.array([9]), "float64"),
        (pd.Series([9], dtype="Int64"), "float64"),
        (torch.tensor([9.5], dtype=torch.float64), "torch.float64"),
        (np.array([9.5], np.float32), "float32"),
        (torch.tensor([9.5]), "torch.float32"),
    ],
)
def test_the_answer_has_the_inputs_precision(solver, x, dtype):
    inputs = POINT | {"x": x, "strike": 11}
    results = solver(**inputs), solver.greeks(**inputs)["du_dx"], solver.second_derivative("x", "t", **inputs)
    assert {str(result.dtype) for result in results} == {dtype}
    frame = pd.DataFrame({"t": np.float32(0.5), "x": x, "sigma": np.float32(0.35), "strike": 11}, index=[0])
    assert solver(frame.astype({"t": dtype[-7:]})).dtype == dtype[-7:]


def test_float64_resolves_the_steps_of_a_finite_difference(solver):
    slope, step = solver.greeks(**POINT)["du_dsigma"], 1e-8
    frame = pd.DataFrame(POINT | {"sigma": [0.35, 0.35 + step]})
    for values in (solver(frame), solver(**frame), [solver(**row) for row in frame.to_dict("records")]):
        assert (values[1] - values[0]) / step == pytest.approx(slope, rel=1e-5)
    assert solver(pd.DataFrame({"t": [1], "x": 9, "sigma": 0.5, "strike": 11}))[0] > 2


def test_a_table_of_integers_is_numbers_and_one_of_dates_is_not():
    solver = untrained({"t": Box(0, 2), "x": Box(1, 3)})
    assert solver(pd.DataFrame({"t": [1], "x": [2]}))[0] == pytest.approx(solver(t=1.0, x=2.0), rel=1e-12)
    with pytest.raises(InputError, match="t must hold numbers"):
        solver(pd.DataFrame({"t": pd.to_timedelta([1], "s"), "x": [2]}))


def test_a_fixed_input_has_no_greek():
    solver, point = untrained(BOXES, extrapolate=True), {"t": 0.3, "x": [1.5, 2], "a": 0.02}
    assert list(solver.greeks(**point)) == ["u", "du_dt", "du_dx_0", "du_dx_1", "du_da"]
    for request in (
        lambda: solver.greeks(**point)["du_drate"],
        lambda: solver.second_derivative("t", "rate", **point),
        lambda: solver(**point, rate=torch.tensor(0.05, requires_grad=True)),
    ):
        with pytest.raises(InputError, match="rate was fixed in training"):
            request()
    with pytest.raises(InputError, match="column rate: 0.06 is outside"):
        solver(**point, rate=0.06)


def test_a_log_range_is_scaled_on_its_axis_and_stored():
    solver = untrained(BOXES | {"t": Box(0.01, 4, log=True)})
    points = solver.domain.sample(20_000, torch.Generator().manual_seed(0))
    features = solver.model.encode(points)
    assert features[:, :4].mean(0).abs().max() < 0.03 and (features[:, :4].std(0) - 1).abs().max() < 0.03
    torch.testing.assert_close(solver.model.time_share(features), points[:, 0] / 4)
    assert Solver.from_bytes(solver.to_bytes(), "").values(points).equal(solver.values(points))
