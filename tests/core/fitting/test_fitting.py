import json
import math
import re

import onnxruntime
import pytest
import torch

import kolmogorov
from kolmogorov import InputError, internals
from kolmogorov.solvers.export import export
from support import ROOT
from values import spec_of


def test_train_takes_settings_by_name_and_writes_what_the_command_reads(cli, tmp_path):
    solver = kolmogorov.train("black_scholes", steps=200, out="first", levels=1, learning_rate=0.005)
    assert (solver.model.settings.levels, solver.model.settings.learning_rate) == (1, 0.005)
    again = json.loads(cli("train", "first/config.yaml", "--out", "again", "--json")[1])
    assert again["l1_error"] == solver.result["l1_error"]
    with pytest.raises(InputError, match="not empty"):
        kolmogorov.train("black_scholes", steps=1, out="first")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levls": 2}, "Did you mean levels"),
        ({"levels": 99}, "between 1 and 7"),
        ({"time": "soon"}, "duration"),
        ({"time": 1, "steps": 1}, "two budgets"),
        ({"device": "tpu"}, "cpu, cuda or cuda:N"),
        ({"device": "cuda"}, "torch cannot use the GPU 0: ."),
    ],
)
def test_a_bad_request_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        kolmogorov.train("black_scholes", **options)


def test_training_goes_on_from_a_folder(cli, trained, tmp_path):
    fresh, further = (
        json.loads(cli("train", name, "--steps", 300, "--json")[1]) for name in ("black_scholes", trained)
    )
    assert further["l1_error"] < fresh["l1_error"] / 3 and further["folder"].startswith(str(tmp_path / "runs"))
    status, _, err = cli("train", trained, "--steps", 1, "--set", "levels=1")
    assert status == 2 and "levels cannot change" in err


def test_more_training_is_cooled_unless_the_rate_is_given(cli, trained):
    cooled, whole = (
        json.loads(cli("train", trained, "--steps", 30, "--set", f"learning_rate={rate}", "--json")[1])
        for rate in ("auto", 0.01)
    )
    assert cooled["config"] == whole["config"] and cooled["l1_error"] < whole["l1_error"] / 2


def test_torchs_private_names_are_in_one_place_and_do_what_they_did():
    users = [f.name for f in (ROOT / "core").rglob("*.py") if re.search(r"torch(\.\w+)*\._[a-z]", f.read_text())]
    assert users == ["internals.py"]
    assert internals.TorchDispatchMode._should_skip_dynamo() is True and internals.has_bf16() in (True, False)
    assert internals.tree_leaves(internals.tree_map(abs, (-1, [-2]))) == [1, 2]
    values, twos = [torch.zeros(2)], [torch.full((2,), 2.0)]
    for operation in (internals.copy_each, internals.mul_each, internals.mul_each, internals.sub_each):
        operation(values, twos)
    internals.lerp_each(values, twos, 0.25)
    assert values[0].tolist() == [5, 5] and internals.is_view(twos[0][:1]) and not internals.is_view(twos[0])


def test_a_start_on_or_outside_the_boundary_gives_the_boundary_value_with_no_stored_code(tmp_path):
    more = "class Wide(DoubleBarrier):\n    inputs = DoubleBarrier.inputs | {'x': Box(70, 140)}"
    kolmogorov.train(spec_of("Wide", more), steps=100, out=tmp_path / "out", euler_steps=4)
    solver, market = kolmogorov.load_solver(tmp_path / "out"), {"t": 1, "rate": 0.05, "sigma": 0.2, "strike": 100}
    assert solver(x=[70, 80, 130, 140], **market) == pytest.approx([3 * math.exp(-0.05)] * 4, rel=1e-7)
    assert solver.greeks(x=135, **market)["du_drate"] == pytest.approx(-3 * math.exp(-0.05))
    points = solver.domain.sample(100, torch.Generator())
    assert (solver.domain.inside.sample(100, torch.Generator())[:, 1] - 105).abs().max() < 25
    found = onnxruntime.InferenceSession(export(solver, "onnx")).run(["u"], {"points": points.numpy()})[0]
    torch.testing.assert_close(torch.as_tensor(found), solver.values(points))
