"""What a search will cost on this machine, from a short measurement of a few of its trials."""

import math
import os
import statistics
import time
from dataclasses import dataclass, replace
from typing import Any

import psutil
import torch

from kolmogorov.errors import InputError
from kolmogorov.hardware import Hardware, default_device, using_threads
from kolmogorov.networks.model import hidden_maps, parameter_count
from kolmogorov.planning.bias import estimate_bias
from kolmogorov.planning.cost import network_seconds
from kolmogorov.simulation.shortcuts import has_closed_form
from kolmogorov.simulation.simulator import Simulator
from kolmogorov.training.trainer import Trainer

from ..console import duration, results
from ..policy.forecast import full_budgets, sample_trials
from ..policy.planning import plan_trial
from ..policy.timetable import ENOUGH_TRIALS, Timetable, timetable
from ..spec.search_spec import Spec
from ..spec.space import describe
from ..store.record import Trial

_SAMPLES, _MEASURED, _MOST_MEASURED_WEIGHTS = 24, 6, 2_000_000
_STEP_SECONDS, _TIMING_SECONDS = 0.1, 0.15
# Measured on the shipped searches: starting and ending, and the processes beside the trials' tensors.
_FIXED_SECONDS, _REFERENCE_SECONDS = 10.0, 6.0
_SERVICES_BYTES, _WORKER_BYTES = 0.8e9, 0.42e9


@dataclass(frozen=True)
class Preview:
    sample_trials: list[dict[str, Any]]
    rungs: list[int]
    device: str
    slots: int
    seconds: float
    peak_memory_bytes: float
    trial_memory_bytes: float
    """The tensors of the largest sampled trial, on its device."""
    disk_bytes: float
    time_step_bias: float | None
    plan: Timetable | None
    """Of a timed search."""


def preview(spec: Spec, earlier: int = 0) -> Preview:
    """`earlier` trials come from another search, and cost nothing."""
    spec = replace(spec, search=replace(spec.search, trials=max(1, spec.search.trials - earlier)))
    options, resources = spec.search, spec.resources
    device = default_device(resources.gpus_per_trial != 0)
    trials = sample_trials(spec, Hardware.of(device), _SAMPLES)
    if failed := next((trial for trial in trials if trial.state == "failed"), None):
        raise InputError(f"A trial with {describe(failed.params) or 'these settings'} would fail: {failed.cause}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    slots = max(1, cores // resources.cpus_per_trial)
    if device.type == "cuda":
        slots = max(1, min(slots, int(torch.cuda.device_count() / (resources.gpus_per_trial or 1))))
    slots = min(slots, resources.max_concurrent or slots, options.trials)

    largest = max(trials, key=lambda trial: trial.config["batch_size"] * math.sqrt(trial.parameters))
    with using_threads(resources.cpus_per_trial):
        measured = [_measure(spec, trial, device) for trial in [*trials[: _MEASURED - 1], largest]]
    pace = statistics.median(ratio for ratio, _, _ in measured)
    budget = pace * statistics.fmean(trial.steps * trial.step_cost for trial in trials)
    scoring = options.reports * statistics.median(seconds for _, seconds, _ in measured)
    # Trials packed on one GPU share its time. At the end, slots wait for the last trial.
    parallel = min(slots, torch.cuda.device_count()) if device.type == "cuda" else slots
    training = (budget + scoring) * (full_budgets(options) + (parallel - 1) / 2) / parallel
    problem = spec.problem_of(trials[0].params).build()
    fixed = _FIXED_SECONDS + 2 * _REFERENCE_SECONDS * (not has_closed_form(problem))

    limit, usual_step = options.time_limit or math.inf, plan_trial(spec, "", {}, Hardware.of(device)).step_cost
    count = min(options.trials, 2 * ENOUGH_TRIALS * slots) if options.timed else options.trials
    tensors = max(size for _, _, size in measured)
    weights = 4 * statistics.fmean(trial.parameters for trial in trials)
    kept = min(options.keep_weights, count)
    states = 3 * slots + count * (options.scheduler == "asha")
    assert trials[0].settings
    bias = estimate_bias(Simulator.of(problem, trials[0].settings))
    return Preview(
        sample_trials=[{**t.params, "steps": t.steps, "parameters": t.parameters} for t in trials[:5]],
        rungs=options.rungs,
        device=device.type,
        slots=slots,
        seconds=limit if options.timed else fixed + min(training, limit),
        plan=timetable(options, limit - min(fixed / 2, 0.3 * limit), slots, device.type == "cpu", usual_step)
        if options.timed
        else None,
        peak_memory_bytes=_SERVICES_BYTES + slots * (_WORKER_BYTES + tensors * (device.type == "cpu")),
        trial_memory_bytes=tensors,
        # Kept weights, here and in MLflow; three checkpoints per running trial, and those of paused ones; the rest.
        disk_bytes=weights * (2 * kept + 2 + 8 * states) + count * 15e3 + 2e6,
        time_step_bias=bias.size if math.isfinite(bias.size) else None,
    )


def _measure(spec: Spec, trial: Trial, device: torch.device) -> tuple[float, float, float]:
    """Real over nominal seconds per step, seconds per evaluation, and bytes. Slow steps get a smaller batch."""
    problem, full = spec.problem_of(trial.params).build(), trial.settings
    assert full
    inputs, cuda = problem.domain.size, device.type == "cuda"
    affordable = _STEP_SECONDS / trial.step_cost
    small = replace(
        full,
        batch_size=max(2, int(full.batch_size * min(1, affordable))),
        compiler="replay" if full.compiler == "replay" else "eager",
    )
    # A network too large to build in a moment is measured narrower and shallower, and scaled back by its counts.
    while parameter_count(problem.domain, small) > _MOST_MEASURED_WEIGHTS and small.factor > 0.002:
        small = replace(small, factor=small.factor / 2, levels=min(small.levels, 4))
    trainer = Trainer(problem, small, 10**6, device)
    features, labels = trainer.batches[0]
    saved: dict[int, int] = {}

    def remember(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dim() and len(tensor) == small.batch_size:
            saved[tensor.data_ptr()] = tensor.nbytes
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(remember, lambda tensor: tensor):
        trainer.objective(features, labels, small.precision == "bf16")
    trainer.advance(4 if cuda else 1)
    step, seconds = trainer.step, trainer.seconds
    trainer.advance(max(8, trainer.batches.per_block), time.perf_counter() + _TIMING_SECONDS)
    step_seconds = (trainer.seconds - seconds) / (trainer.step - step)
    # Labels are drawn by the block, so only a timing that crossed into the next one has them in it.
    nominal = network_seconds(small, inputs, cuda)
    if trainer.step > trainer.batches.per_block:
        nominal += (trial.step_cost - network_seconds(full, inputs, cuda)) * small.batch_size / full.batch_size
    hidden, measured = (sum(n * wide for n, wide, _ in hidden_maps(one, inputs)) for one in (full, small))
    scale = full.batch_size / small.batch_size * hidden / measured
    size = (
        1.5 * scale * sum(saved.values())
        + 2 * sum(part.nbytes for part in trainer.batches.features)
        + 50 * trial.parameters
    )
    full_step = step_seconds / nominal * network_seconds(full, inputs, cuda)
    scoring = 0.01 + full_step / 3 * (2**14 if has_closed_form(problem) else 2**10) / full.batch_size
    return step_seconds / nominal, scoring, size


def _plan_lines(spec: Spec, plan: Timetable, slots: int) -> list[str]:
    if not plan.rungs:
        return [f"Plan: each trial trains for {plan.even_share:.3g} s, and is annealed by then."]
    rungs, included = ", ".join(f"{seconds:.3g} s" for seconds in plan.rungs), len(spec.search.include)
    cores = plan.threads * spec.resources.cpus_per_trial
    return [
        f"Plan for the {duration(plan.window)} that are left between starting and reporting:",
        f"  Trials pause at rungs of {rungs} of training, and 1 in {spec.search.odds} is promoted.",
        *[f"  The {included} included trials run first, and climb every rung."] * bool(included),
        f"  Exploring takes up to about {duration(plan.window - plan.explores_until)}."
        + f" Meanwhile leaders hold {plan.leaders} of the {slots} slots." * bool(plan.leaders),
        f"  Then the best {plan.finishers} go on, with {cores} threads each, and are annealed at the deadline.",
    ]


def print_preview(spec: Spec, found: Preview) -> None:
    options = spec.search
    lines = [f"{spec.name} is valid, under the {spec.profile} profile."]
    lines += [f"  scaled down: {change}" for change in spec.profile_changes]
    lines += ["", *(f"{path}: {value}" for path, value in spec.flat().items()), "", "Sample trials:"]
    lines += [f"  {describe(trial)}" for trial in found.sample_trials]
    steps = f" (steps {[math.ceil(options.steps * r / options.reports) for r in found.rungs]})" if options.steps else ""
    rungs = f"reports {found.rungs} of {options.reports}{steps}, keeping 1 in {options.odds}"
    lines += [
        "",
        *(
            _plan_lines(spec, found.plan, found.slots)
            if found.plan
            else [f"ASHA's rungs: {rungs if found.rungs else 'none'}"]
        ),
    ]
    extent = "as many trials as the plan holds" if options.timed else f"{options.trials} trials"
    if found.time_step_bias:
        lines.append(f"Time-stepping bias: about {found.time_step_bias:.2g}")
    lines += [
        f"On this machine, {extent}, {found.slots} at a time on the {found.device}:",
        f"  time: about {duration(found.seconds)}",
        f"  peak memory: about {found.peak_memory_bytes / 1e9:.1f} GB"
        f" (the largest trial's tensors: {found.trial_memory_bytes / 1e9:.2f} GB)",
        f"  disk: about {found.disk_bytes / 1e6:,.0f} MB",
    ]
    if found.peak_memory_bytes > (total := psutil.virtual_memory().total):
        lines.append(
            f"Warning: this machine has {total / 1e9:.1f} GB. Lower resources.max_concurrent, batch_size or factor."
        )
    results.print("\n".join(lines))
