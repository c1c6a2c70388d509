"""Replaces each `auto` setting by a choice. The same problem and hardware always get the same one."""

import math
import shutil
from dataclasses import dataclass

from ..errors import InputError
from ..hardware import Hardware, using_threads
from ..networks.multilevel import width
from ..paths.kernels import LANES
from ..problems.contract import Problem
from ..settings import Activation, Estimator, Requested, Settings
from ..simulation.labels import EXACT, label_noise
from ..simulation.moments import output_moments
from ..simulation.quadrature import node_count
from ..simulation.shortcuts import has_exact_sampler
from ..simulation.simulator import Simulator
from .bias import choose_simulator
from .cost import guide_seconds, label_seconds, network_seconds
from .guide import guide_helps, guide_of

# Label noise below this, on the relative scale, is not worth paying to remove. A guided network is more accurate.
_QUIET, _GUIDED_QUIET = 2e-4, 4e-5
_NOISY = 0.6
# A label's cost over the network's: a second core draws labels, and batches can shrink.
_DEAREST, _SMALLEST_BATCH = 1.5, 64
SEVERAL_INPUTS, FEW_INPUTS = 16, 32
LONG_SECONDS, _LONG_STEPS = 100, 80_000
# bf16's rounding leaves an error floor, so it must save much time. On a CPU it saves a little from the second width,
# which is enough where noisy labels hide that floor.
_BF16_WIDTH, _NOISY_BF16_WIDTH = 256, 64
_RATE_SCALE = 0.6
_LARGEST_FRAME, _LARGEST_REPLAYED_BATCH = 32, 2**14
_COMPILE_REPAID_SECONDS = 120
# For the choice of a scheme, which comes before that of the network: a budget in seconds of a CPU core.
_TYPICAL_STEP_SECONDS, _GPU_WORTH = 6e-4, 30


@dataclass(frozen=True)
class _Size:
    levels: int
    width: int
    batch_size: int
    activation: Activation = "silu"


# Once the noise of the labels has averaged out, what is left is products of many inputs, which a gate forms directly.
_GATED = _Size(2, 128, 4096, "swiglu")


def choose_labels(
    simulator: Simulator, requested: Requested, network_cost: float, dearest: float
) -> tuple[Estimator, int]:
    """The rule with the least variance times the cost of a point, among those at most `dearest` times the network's."""
    given_rule, given_paths = requested.get("estimator"), requested.get("paths")
    if given_rule and given_paths:
        return given_rule, node_count(given_rule, given_paths, simulator)
    estimators: list[Estimator] = [given_rule]
    if not given_rule:
        estimators = ["sobol", "antithetic"]
        estimators += ["wide", "radial"] if simulator.sampler else ["tails"]
        if 1 < simulator.dimension <= _LARGEST_FRAME:
            estimators.append("spherical")
    guided = requested.get("output") == "guided"
    quiet = _GUIDED_QUIET if guided else _QUIET
    scores: dict[tuple[Estimator, int], float] = {}
    for estimator in estimators:
        for asked in [given_paths] if given_paths else [2**power for power in range(2, 11)]:
            paths = node_count(estimator, asked, simulator)
            cost = label_seconds(simulator, estimator, paths, requested.get("noise_sharing"))
            if cost > dearest * network_cost and asked > LANES and not given_paths:
                break
            noise = label_noise(simulator, estimator, paths)
            slowdown = max(1, cost / network_cost)
            penalty = (1 if guided else slowdown**0.25) * max(1, slowdown / dearest) ** 2
            scores[estimator, paths] = (noise**2 + quiet**2) * (network_cost + cost) * penalty
            if noise < quiet:
                break
    return min(scores, key=scores.__getitem__)


def resolve(problem: Problem, requested: Requested, hardware: Hardware, seconds: float = 0, steps: int = 0) -> Settings:
    """The budget is in `seconds` or in `steps`. A larger one gets a larger network, a lower rate and compiling."""
    if requested.get("scheme") == "exact" and not has_exact_sampler(problem):
        raise InputError(f"scheme is exact, but {type(problem).__name__} has no exact sampler. Use auto.")
    inputs = problem.domain.size
    with using_threads(1):
        worth = (seconds or steps * _TYPICAL_STEP_SECONDS) * (_GPU_WORTH if hardware.cuda else 1)
        simulator = choose_simulator(problem, requested.get("scheme"), requested.get("euler_steps"), worth)
        requested = requested.but(scheme=simulator.scheme, euler_steps=simulator.steps)
        requested = requested.choosing(
            output=_output(simulator, requested.get("output")), first_dip=1.0, dip_spacing=3.0
        )
        long = seconds > LONG_SECONDS or steps > _LONG_STEPS
        size = _size(inputs, hardware, long)
        chosen = _choose_network_and_labels(simulator, requested, hardware, size, _BF16_WIDTH)
        # Many inputs with noisy labels call for a lower rate, and for fewer weights with which to fit the noise.
        noise = label_noise(simulator, chosen.get("estimator"), chosen.get("paths"))
        noisy = noise * inputs > _NOISY and inputs > SEVERAL_INPUTS
        # Beside a guide's features, the squares of many inputs mostly fit the noise.
        guided = requested.get("output") == "guided"
        plain = noisy or (guided and noise > EXACT and inputs > SEVERAL_INPUTS)
        if noisy and not hardware.cuda:
            size = _GATED if long and inputs > FEW_INPUTS and not guided else size
            chosen = _choose_network_and_labels(simulator, requested, hardware, size, _NOISY_BF16_WIDTH)
        labels = label_seconds(simulator, chosen.get("estimator"), chosen.get("paths"), chosen.get("noise_sharing"))
    pace = network_seconds(_draft(chosen), inputs, hardware.cuda)
    pace = pace if hardware.cuda else max(pace, (pace + labels * chosen.get("batch_size")) / 2)
    seconds = seconds or steps * pace
    repaid = hardware.cuda and seconds > _COMPILE_REPAID_SECONDS and shutil.which("cc")
    highest = 1.5e-3 if size is _GATED else 3e-3 if noisy else 1e-2
    rate = min(highest, lasting_rate(seconds / pace))
    return chosen.resolved(
        compiler="inductor" if repaid else "eager",
        features="inputs" if plain else "squares",
        time_weighting="inverse" if noisy and chosen.get("loss_weighting") else "none",
        learning_rate=float(f"{rate:.2g}"),
    )


def lasting_rate(steps: float) -> float:
    """The highest that suits so many steps of SOAP. At a high rate, a long run ends worse than a short one."""
    return _RATE_SCALE / math.sqrt(max(1, steps))


def cooled(problem: Problem, settings: Settings) -> float:
    """The share of its rate at which an annealed network goes on. All of it would undo what SOAP has refined."""
    if settings.optimizer != "soap":
        return 1.0
    return 0.1 if label_noise(Simulator.of(problem, settings), settings.estimator, settings.paths) <= EXACT else 0.25


def _output(simulator: Simulator, given: str | None) -> str:
    if given == "guided" and guide_of(simulator) is None:
        raise InputError(f"output is guided, but {type(simulator.problem).__name__} has no coarse solution. Use auto.")
    if given:
        return given
    fades_out = output_moments(simulator).fades_out
    return "guided" if guide_helps(simulator) else "softplus" if fades_out else "scaled"


def _draft(requested: Requested) -> Settings:
    """For sizing and costing a network, with the plainest value for each choice that is still to come."""
    labels = {"estimator": "plain", "paths": 1, "time_weighting": "none"}
    return requested.resolved(features="inputs", precision="fp32", compiler="eager", learning_rate=1.0, **labels)


def _size(inputs: int, hardware: Hardware, long: bool) -> _Size:
    """Few inputs leave time for depth. With many, the input maps are most of the work."""
    levels, batch_size = (3, 512) if inputs <= FEW_INPUTS else (2, 1024)
    if hardware.cuda:
        return _Size(levels, 128, 2**13)
    return _Size(levels, 64, 2 * batch_size) if long else _Size(levels, 48, batch_size)


def _choose_network_and_labels(
    simulator: Simulator, requested: Requested, hardware: Hardware, size: _Size, bf16_width: int
) -> Requested:
    inputs = simulator.problem.domain.size
    factor = round(size.width / inputs, 6)
    sized = requested.choosing(
        levels=size.levels, factor=factor, batch_size=size.batch_size, activation=size.activation
    )
    draft = _draft(sized)
    small = width(draft, inputs) < _BF16_WIDTH and draft.batch_size <= _LARGEST_REPLAYED_BATCH
    if hardware.replays and small and draft.norm == "none" and draft.precision == "fp32":
        sized = sized.choosing(compiler="replay")
    pays = hardware.bf16 and width(draft, inputs) >= bf16_width and sized.get("compiler") != "replay"
    sized = sized.choosing(precision="bf16" if pays else "tf32" if hardware.cuda else "fp32")
    # Quasi-random paths gain more than in proportion to their number. So where few points cover the inputs, or a
    # guide stands for them, labels may be dear, in batches that are so much smaller that the steps stay as many.
    shrinks = sized.get("compiler") == "replay" and not requested.get("batch_size")
    shrinks &= inputs <= FEW_INPUTS or draft.output == "guided"
    point_cost = network_seconds(_draft(sized), inputs) / draft.batch_size + guide_seconds(simulator.problem, draft)
    most = draft.batch_size / _SMALLEST_BATCH
    estimator, paths = choose_labels(simulator, sized, point_cost, most if shrinks else _DEAREST)
    if shrinks:
        excess = label_seconds(simulator, estimator, paths, draft.noise_sharing) / point_cost / _DEAREST
        sized = sized.but(batch_size=draft.batch_size // 2 ** round(math.log2(min(most, max(1, excess)))))
    return sized.but(estimator=estimator, paths=paths)
