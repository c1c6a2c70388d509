"""Checks CUDA against the CPU, runs real searches on one GPU, and times the GPU path.

python benchmarks/gpu.py [checks] [searches] [throughput] [accuracy] [memory]

The default is the first two, which also run without a GPU, as a rehearsal. Only `searches` needs Ray and MLflow.
"""

import itertools
import sys
import time
import traceback
from pathlib import Path

import torch

from baseline import Baseline
from kolmogorov.hardware import Hardware, default_device
from kolmogorov.paths.kernels import LANES, fused
from kolmogorov.paths.walk import Walk
from kolmogorov.planning.pilot import resolve
from kolmogorov.problems.loading import ProblemSpec
from kolmogorov.recipes import FAST, TABLE_5, recipe
from kolmogorov.scoring.errors import l1_error
from kolmogorov.scoring.reference import reference
from kolmogorov.simulation.labels import Labeler
from kolmogorov.simulation.shortcuts import closed_form
from kolmogorov.simulation.simulator import Simulator
from kolmogorov.solvers.solver import Solver
from kolmogorov.training.timed import train_for
from kolmogorov.training.trainer import Trainer

CPU, CUDA = torch.device("cpu"), default_device()
ROOT = Path(__file__).parent.parent
STEPPED = ["basket_put", "examples/heston_put.py:HestonPut", "examples/double_well.py:DoubleWell"]
WITH_EVENTS = [
    "examples/exit_time.py:ExitTime",
    "examples/asian_call.py:AsianCall",
    "examples/autocallable.py:Autocallable",
    "examples/merton_put.py:MertonPut",
]
failures = []


def check(name, value, limit):
    print(f"{'ok  ' if value <= limit else 'FAIL'} {name}: {value:.2g} (limit {limit:g})", flush=True)
    if not value <= limit:
        failures.append(name)


def distance(found, expected):
    found, expected = (torch.cat([t.detach().flatten().cpu() for t in side]) for side in (found, expected))
    return ((found - expected).norm() / expected.norm()).item()


def settings_for(problem, base=FAST, **changes):
    return resolve(problem, base.but(**changes), Hardware.of(CUDA), 10)


def check_simulation():
    generator = torch.Generator().manual_seed(1)
    cases = list(itertools.product(STEPPED, (True, False), (1, LANES)))
    cases += [(name, False, LANES) for name in WITH_EVENTS]
    for name, plain, lanes in cases:
        # A kernel is given out only if it agrees with plain torch on the CPU.
        kernel = fused(Walk(ProblemSpec.named(name, ROOT).build(), plain), CUDA, lanes)
        check(f"kernels that disagree with the CPU, {name}, plain={plain}, {lanes} lanes", float(kernel is None), 0)
    problem = ProblemSpec("heat_gaussian", dim=6, ranges={"sigma": [0, 0.5]}).build()
    points = problem.domain.sample(16, generator)
    for estimator in ("plain", "antithetic", "sobol", "tails", "wide", "radial", "spherical"):
        labeler = Labeler(Simulator(problem, "exact", 1), estimator, 16, CUDA)
        labels = labeler(points.to(CUDA).expand(20_000, -1, -1), torch.Generator(CUDA).manual_seed(0)).double().cpu()
        scores = (labels.mean(0) - closed_form(problem, points)) / (labels.std(0) / len(labels) ** 0.5 + 1e-6)
        check(f"{estimator} labels against the closed form, in standard errors", scores.abs().max().item(), 4.5)


def check_training():
    spec = ProblemSpec("basket_put")
    problem = spec.build()
    for optimizer in ("soap", "adamw", "sgd", "muon"):
        settings = settings_for(problem, optimizer=optimizer, precision="fp32", batch_size=512, learning_rate=1e-3)
        on_gpu, on_cpu, eager, resumed = (Trainer(problem, settings, 60, d) for d in (CUDA, CPU, CUDA, CUDA))
        features, labels = on_gpu.batches[0]
        gradients = [
            torch.autograd.grad(t.objective(features.to(t.device), labels.to(t.device), False), t.weights)
            for t in (on_gpu, on_cpu)
        ]
        check(f"{optimizer}: gradients against the CPU", distance(*gradients), 1e-4)
        eager.graphs = {}
        on_gpu.advance(20)
        resumed.load({key: value.cpu() for key, value in on_gpu.state().items()})
        for trainer in (on_gpu, eager, resumed):
            trainer.advance(60)
        check(f"{optimizer}: CUDA graph against eager steps", distance(on_gpu.weights, eager.weights), 1e-4)
        check(f"{optimizer}: resumed against unbroken", distance(resumed.weights, on_gpu.weights), 1e-4)
    saved = Solver.from_bytes(Solver(on_gpu.snapshot(), problem.domain, spec).to_bytes(), "memory")
    points = problem.domain.sample(1000, torch.Generator())
    check("saved solver on the CPU", distance([saved.values(points)], [on_gpu.snapshot()(points.to(CUDA))]), 1e-5)

    for name in TABLE_5 if CUDA != CPU else []:
        problem = ProblemSpec(name).build()
        trainer = Trainer(problem, settings_for(problem), 10_000, CUDA)
        trainer.advance(10)
        torch.cuda.set_sync_debug_mode("error")  # Raises if a step waits for the device.
        trainer.advance(450, wait=False)
        torch.cuda.set_sync_debug_mode("default")
        print(f"ok   no host synchronisation in 450 steps, {name}", flush=True)


def checks():
    check_simulation()
    check_training()


def searches():
    if CUDA != CPU:
        torch.cuda.empty_cache()
    sys.path.append(str(ROOT / "tests"))
    import gpu_searches

    failures.extend(gpu_searches.run())


def milliseconds(step, count):
    """Per step, after a warm-up that holds any compilation."""
    step(8)
    torch.cuda.synchronize()
    began = time.perf_counter()
    step(count)
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / count * 1e3


def throughput():
    print("\nA Table 5 step, ms (target: 3 times the baseline)")
    print("| Problem | Baseline | fp32 | tf32 | bf16 | bf16, inductor | Compiling, s | Best gain |")
    for name in TABLE_5:
        problem, baseline = ProblemSpec(name).build(), Baseline(name, CUDA)
        times = [milliseconds(lambda count, baseline=baseline: [baseline.step() for _ in range(count)], 16)]
        del baseline
        for precision, compiler in (("fp32", "eager"), ("tf32", "eager"), ("bf16", "eager"), ("bf16", "inductor")):
            settings = settings_for(problem, recipe("paper", name), precision=precision, compiler=compiler)
            trainer = Trainer(problem, settings, 10_000, CUDA)
            trainer.advance(1)
            compiling = trainer.seconds
            times.append(milliseconds(trainer.advance, 48))
            del trainer
        cells = " | ".join(f"{value:.2f}" for value in times)
        print(f"| {name} | {cells} | {compiling:.0f} | {times[0] / min(times[1:]):.1f} |", flush=True)


def accuracy():
    print("\nL1 error on test points after 10 s, pilot included (target: the paper's)")
    print("| Problem | Paper | Baseline | Ours | Steps | Reference noise |")
    for name, paper in TABLE_5.items():
        spec = ProblemSpec(name)
        trainer = train_for(spec.build(), FAST, 10, CUDA)
        baseline, deadline = Baseline(name, CUDA), time.perf_counter() + 10
        while time.perf_counter() < deadline:
            baseline.step()
            torch.cuda.synchronize()
        truth = reference(spec, "test")
        ours, plain = l1_error(trainer.snapshot(), truth), l1_error(baseline.model.eval(), truth)
        print(
            f"| {name} | {paper.l1_error} | {plain:.2g} | {ours:.2g} | {trainer.step} | {truth.noise:.1g} |", flush=True
        )
        if not ours <= paper.l1_error:
            failures.append(name)


def memory():
    print("\nThe smallest and the largest trial of Table 6, with the fast recipe and AdamW")
    print("| Problem | Smallest: GB | ms per step | Largest: GB | ms per step |")
    for name in TABLE_5:
        problem, cells = ProblemSpec(name).build(), []
        for levels, factor, batch_size in ((3, 4, 2**14), (4, 6, 2**17)):
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
            settings = settings_for(problem, levels=levels, factor=factor, batch_size=batch_size, optimizer="adamw")
            trainer = Trainer(problem, settings, 100, CUDA)
            pace = milliseconds(trainer.advance, 64)
            trainer.advance(100)
            cells += [f"{torch.cuda.max_memory_reserved() / 1e9:.1f}", f"{pace:.1f}"]
            del trainer
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (checks, searches, throughput, accuracy, memory)}
    chosen = sys.argv[1:] or ["checks", "searches"]
    if unknown := set(chosen) - set(parts if CUDA != CPU else ["checks", "searches"]):
        sys.exit(f"{', '.join(unknown)}: the parts are {', '.join(parts)}, and the last three need a GPU.")
    card = torch.cuda.get_device_name() if CUDA != CPU else "No GPU: a rehearsal on the CPU, with a logical GPU,"
    print(card, "with torch", torch.__version__)
    began = time.perf_counter()
    for name in chosen:
        try:
            parts[name]()
        except Exception:  # A GPU is scarce, so one failure must not hide the others.
            traceback.print_exc()
            failures.append(name)
    print(f"\n{time.perf_counter() - began:.0f} s in all")
    sys.exit(f"Failed: {', '.join(failures)}" if failures else 0)
