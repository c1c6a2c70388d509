import json
from dataclasses import fields, replace

import pytest
import torch

from kolmogorov.archive import pack, unpack
from kolmogorov.hardware import Hardware, using_threads
from kolmogorov.native.assembly import vector_width
from kolmogorov.native.replay import Replay
from kolmogorov.planning.pilot import resolve
from kolmogorov.problems import BlackScholes
from kolmogorov.problems.loading import ProblemSpec
from kolmogorov.recipes import FAST, recipe
from kolmogorov.scoring.errors import l1_error
from kolmogorov.scoring.reference import reference
from kolmogorov.settings import Settings, decay_interval
from kolmogorov.simulation.shortcuts import shortcuts_of
from kolmogorov.training.optimizers import learning_rate
from kolmogorov.training.points import crowded
from kolmogorov.training.timed import follow_clock
from kolmogorov.training.trainer import Trainer
from support import free_port

CPU = torch.device("cpu")
SPEC = ProblemSpec("black_scholes")


def trainer_with(steps=60, problem=None, base=FAST, **changes):
    problem = problem or SPEC.build()
    settings = base.but(**{"factor": 3, "batch_size": 64} | changes)
    return Trainer(problem, resolve(problem, settings, Hardware.of(CPU), 10), steps, CPU)


def outputs(trainer):
    trainer.advance(trainer.steps)
    return trainer.snapshot()(reference(SPEC, "validation").points[:100])


@pytest.mark.parametrize("norm", ["none", "batch"])
@pytest.mark.parametrize("optimizer", ["soap", "adamw", "sgd", "muon"])
def test_a_resumed_run_equals_an_unbroken_one(optimizer, norm):
    unbroken, first, second = (trainer_with(optimizer=optimizer, norm=norm, average=0.5) for _ in range(3))
    first.advance(27)
    first.snapshot()
    second.load(unpack(pack(first.state(), {}), "memory")[0])
    assert torch.equal(outputs(second), outputs(unbroken))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("steps", [16, 21])
def test_a_run_that_chases_its_errors_resumes_exactly_within_a_block_or_between_two(steps, threads):
    with using_threads(threads):
        unbroken, first, second = (trainer_with(steps=50, batch_size=2048, chase=0.5, focus=0.2) for _ in range(3))
        first.advance(steps)
        second.load(unpack(pack(first.state(), {}), "memory")[0])
        assert first.batches.per_block == 16 and torch.equal(outputs(second), outputs(unbroken))


def test_drawing_labels_on_a_second_thread_changes_nothing():
    results = []
    for threads in (1, 2):
        with using_threads(threads):
            trainer = trainer_with(steps=40, batch_size=2048)
            results.append(outputs(trainer))
            assert bool(trainer.batches.producer) == (threads == 2) and torch.get_num_threads() == threads
    assert torch.equal(*results)


CHANGES = {
    "architecture": "feedforward",
    "levels": 2,
    "factor": 4,
    "residual": False,
    "norm": "layer",
    "activation": "gelu",
    "bias": False,
    "features": "inputs",
    "time_features": False,
    "output": "softplus",
    "estimator": "antithetic",
    "paths": 8,
    "noise_sharing": 2,
    "scheme": "richardson",
    "euler_steps": 2,
    "focus": 0.5,
    "chase": 0.5,
    "loss_power": 1,
    "optimizer": "adamw",
    "batch_size": 32,
    "learning_rate": 1e-3,
    "momentum": 0.5,
    "weight_decay": 0.1,
    "lr_decay": 0.2,
    "patience": 100_000,
    "patience_horizon": 2_000_000,
    "warmup": 0.3,
    "anneal": 0.2,
    "first_dip": 0.4,
    "dip_spacing": 2,
    "average": 0.9,
    "loss_weighting": 0,
    "time_weighting": "inverse",
    "precision": "fp32",
    "polish": 0.9,
    "seed": 1,
}


def test_every_setting_has_an_effect(monkeypatch):
    monkeypatch.setattr("kolmogorov.training.batches._BLOCK", {"cpu": (2**9, 2**21)})
    assert {field.name for field in fields(Settings)} - set(CHANGES) == {"compiler"}
    base = {"scheme": "euler", "euler_steps": 4, "paths": 4, "estimator": "plain", "precision": "bf16"}
    base |= {"features": "squares", "learning_rate": 1e-2, "steps": 20, "first_dip": 0.3, "time_weighting": "none"}
    before = outputs(trainer_with(**base))
    after = {name: outputs(trainer_with(**base | {name: value})) for name, value in CHANGES.items()}
    assert not [name for name, values in after.items() if not 0 < (values - before).abs().max() < torch.inf]


def test_the_paper_recipe_decays_as_table_5_says_and_sooner_on_a_short_budget():
    paper = recipe("paper", "black_scholes")
    resolved = resolve(SPEC.build(), paper, Hardware(cuda=False, bf16=True), 1e4)
    assert [learning_rate(resolved, step, 22_000) for step in (0, 3999, 4000, 8000)] == [1e-2, 1e-2, 2.5e-3, 6.25e-4]
    assert [decay_interval(resolved.patience, resolved.patience_horizon, n) for n in (2200, 40_000)] == [400, 4000]
    assert resolved == paper.resolved(scheme="exact", euler_steps=1, dip_spacing=3, compiler="eager")


def test_a_long_noisy_run_gets_a_gated_network_unless_told_otherwise():
    def activation(name, seconds, output="scaled", **changes):
        settings = FAST.but(output=output, **changes)
        return resolve(ProblemSpec(name).build(), settings, Hardware(cuda=False, bf16=True), seconds).activation

    assert activation("basket_put", 600) == "swiglu" and activation("basket_put", 600, activation="gelu") == "gelu"
    assert activation("basket_put", 600, "guided") == "silu"
    assert activation("basket_put", 60) == activation("heat_paraboloid", 600) == "silu"


def test_a_longer_run_gets_a_lower_rate_and_bf16_only_under_noisy_labels():
    def chosen(name, settings=FAST, **budget):
        return resolve(ProblemSpec(name).build(), settings, Hardware(cuda=False, bf16=True), **budget)

    rates = [chosen("heat_paraboloid", steps=steps).learning_rate for steps in (10, 1000, 40_000, 160_000)]
    assert rates[0] == rates[1] > rates[2] == pytest.approx(2 * rates[3], rel=0.05)
    long = chosen("heat_paraboloid", seconds=600)
    assert long.learning_rate < chosen("heat_paraboloid", seconds=60).learning_rate
    assert chosen("heat_paraboloid", FAST.but(learning_rate=0.02), seconds=600).learning_rate == 0.02
    assert long.precision == "fp32" and chosen("basket_put", seconds=600).precision == "bf16"
    assert chosen("heat_paraboloid", FAST.but(factor=4), seconds=600).precision == "bf16"


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_the_functional_optimizers_take_the_steps_of_torchs_classes(optimizer):
    ours, theirs = (trainer_with(optimizer=optimizer, momentum=0.9, weight_decay=0.1) for _ in range(2))
    options = {"adamw": {"betas": (0.9, 0.999)}, "sgd": {"momentum": 0.9}}[optimizer]
    stock = {"adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[optimizer](theirs.weights, weight_decay=0.1, **options)
    stock.prepare = lambda step, rate: stock.param_groups[0].update(lr=rate)
    theirs.optimizer = stock
    torch.testing.assert_close(outputs(ours), outputs(theirs), rtol=1e-4, atol=1e-5)
    # Checkpoints of format 1 name the moments as those classes do.
    names = {f"0.{index}.{key}" for index, entry in stock.state_dict()["state"].items() for key in entry}
    assert set(ours.optimizer.state()) == names


def test_the_rate_dips_to_zero_at_each_rung_and_recovers():
    plain = trainer_with(learning_rate=1, first_dip=1).settings
    shares = [
        learning_rate(replace(plain, first_dip=1 / 9, dip_spacing=3), step, 900) / learning_rate(plain, step, 900)
        for step in range(900)
    ]
    assert max(shares[99], shares[299]) < 0.01 and {shares[60], shares[101], shares[230], *shares[301:]} == {1}


def test_a_schedule_on_the_clock_pauses_midway_and_ends_annealed(monkeypatch):
    trainer = trainer_with(steps=1000, learning_rate=0.01, lr_decay=1)
    monkeypatch.setattr("time.perf_counter", lambda: trainer.step / 100)
    assert follow_clock(trainer, 0, 2, 1) == pytest.approx(0.5, abs=0.01) and 0.005 < trainer.rate < 0.006
    assert follow_clock(trainer, 0.5, 3, 99) == 1 and trainer.rate < 1e-4 and trainer.step == pytest.approx(400, abs=2)


@pytest.mark.parametrize("power", [1, 4])
def test_another_power_of_the_loss_keeps_the_mean_as_its_minimiser(power):
    """One path of a put is a skewed label, whose median is far from its mean."""
    trainer = trainer_with(loss_power=power, estimator="plain", paths=1, noise_sharing=1, batch_size=2**17)
    features, labels = trainer.batches[0]
    truth = SPEC.build().solution(
        SPEC.build().domain.split(features[:, :4] / trainer.model.inverse_deviation + trainer.model.center)
    )
    shift = torch.zeros((), requires_grad=True)
    trainer.model.from_features = lambda features, bf16: truth + shift

    def slope(labels):
        return abs(torch.autograd.grad(trainer.objective(features, labels, False), shift)[0])

    assert slope(labels) < 0.2 * slope(labels[:, :1])


def test_a_run_starts_from_the_weights_that_it_is_given():
    first, second = trainer_with(), trainer_with(steps=0, seed=1)
    trained = outputs(first)
    second.start_from(first.snapshot(), FAST)
    assert torch.equal(outputs(second), trained)


def test_the_closed_form_never_feeds_training():
    class Guarded(BlackScholes):
        def solution(self, p):
            assert not armed, "training called the closed form"
            return super().solution(p)

    armed, problem = False, Guarded()
    assert "solution" in shortcuts_of(problem)  # Checking it against the equation comes first, and is all.
    armed = True
    assert torch.equal(outputs(trainer_with(problem=problem)), outputs(trainer_with()))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"activation": "swiglu", "loss_power": 1, "estimator": "plain", "paths": 2, "output": "softplus"},
        {"activation": "gelu", "optimizer": "adamw", "time_weighting": "inverse", "weight_decay": 0.1},
        {"activation": "relu", "architecture": "feedforward", "bias": False, "optimizer": "muon"},
        {"activation": "tanh", "batch_size": 9000, "factor": 17, "optimizer": "sgd"},
    ],
)
def test_a_replayed_step_has_the_gradients_of_an_eager_one(changes):
    with using_threads(2):
        replayed, eager = (trainer_with(compiler=compiler, **changes) for compiler in ("replay", "eager"))
    for trainer in (replayed, eager):
        trainer.advance(1)
    assert bool(replayed.replay) == bool(vector_width()) and not eager.replay
    torch.testing.assert_close(*([w.grad for w in t.weights] for t in (replayed, eager)), rtol=1e-4, atol=1e-6)
    assert replayed.loss == pytest.approx(eager.loss, rel=1e-5)


def test_a_replayed_optimizer_takes_the_steps_of_the_eager_one():
    trainers = [trainer_with(compiler="eager", weight_decay=0.1) for _ in range(2)]
    for trainer in trainers:
        trainer.advance(21)
    if vector_width():
        Replay(trainers[0].optimizer.step)()
        trainers[1].optimizer.step()
        torch.testing.assert_close(trainers[0].weights, trainers[1].weights, rtol=1e-3, atol=1e-4)


def test_the_fast_recipe_beats_the_paper_in_1500_steps(trained):
    assert json.loads((trained / "result.json").read_text())["l1_error"] < 0.0011 / 2


def test_soap_beats_adamw_step_for_step():
    errors = {}
    for optimizer in ("soap", "adamw"):
        trainer = trainer_with(steps=1500, optimizer=optimizer, batch_size=256, factor=6)
        trainer.advance(1500)
        errors[optimizer] = l1_error(trainer.snapshot(), reference(SPEC, "validation"))
    assert errors["soap"] < errors["adamw"] / 2


def _rank(rank, port, folder):
    torch.distributed.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    trainer = trainer_with()
    batch = trainer.batches[0]
    trainer.advance(1)
    torch.save((batch, [weight.grad for weight in trainer.weights]), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_ranks_give_one_process_gradients_on_the_global_batch(tmp_path):
    torch.multiprocessing.spawn(_rank, (free_port(), tmp_path), nprocs=2)
    (first, gradients), (second, same) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    features, labels = map(torch.cat, zip(first, second, strict=True))
    assert len(labels) == 64 and not torch.equal(first[0], second[0])
    single = trainer_with()
    torch.testing.assert_close(gradients, same)
    torch.testing.assert_close(
        gradients, list(torch.autograd.grad(single.objective(features, labels, False), single.weights))
    )


def test_the_average_of_a_long_run_reaches_weights_that_have_come_to_rest():
    trainer = trainer_with()
    trainer.step = 200_000
    for weight in trainer.weights:
        weight.data *= 1 + 1e-5
    for _ in range(10_000):
        trainer._average()
    for mean, weight in zip(trainer.snapshot().parameters(), trainer.weights, strict=True):
        torch.testing.assert_close(mean, weight.detach(), rtol=2e-7, atol=0)


def test_focus_fills_the_space_between_the_usual_points_and_the_corners_of_many_inputs():
    domain, generator = ProblemSpec("heat_gaussian").build().domain, torch.Generator().manual_seed(0)
    points = crowded(domain, domain.sample(4000, generator), 1.0, generator)
    squares = domain.split(points)["x"].square().sum(-1)  # About 0.5 at uniform points, and 1.5 at a corner.
    assert squares.histc(10, 0.5, 1.5).min() > 100 and (domain.to_unit(points) - 0.5).abs().max() <= 0.5 + 1e-6
