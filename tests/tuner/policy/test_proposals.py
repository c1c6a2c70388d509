"""Which trials are proposed, and which go on at a rung."""

import math
import statistics
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kolmogorov.hardware import Hardware
from kolmogorov_tuner.policy.planning import plan_trial
from kolmogorov_tuner.policy.proposals import Proposer
from kolmogorov_tuner.policy.rungs import judge
from kolmogorov_tuner.policy.sampler import Sampler
from kolmogorov_tuner.spec.loading import load_spec
from kolmogorov_tuner.spec.options import SearchOptions
from kolmogorov_tuner.store.record import Record, Report, Search, Trial


def trial(number, errors, state="running", params=None):
    reports = [Report(step, error, 0, 0, 0) for step, error in enumerate(errors, 1)]
    return Trial(f"t{number:03d}", params or {}, None, 9, 0, 0, 0, state=state, reports=reports)


def sampler(seed, *overrides):
    return Sampler(load_spec("heat_paraboloid", [f"search.seed={seed}", *overrides], "cpu"))


@pytest.mark.parametrize("seed", range(4))
def test_the_first_trials_cover_each_axis_evenly(seed):
    proposer = sampler(seed, "space.paths={uniform: [1, 3]}")
    points = [proposer.propose(number, []) for number in range(6)]
    assert Counter(point["optimizer"] for point in points) == {"soap": 2, "adamw": 2, "sgd": 2}
    assert sorted(point["paths"] for point in points) == [1, 1, 2, 2, 3, 3]
    assert sorted(int(6 * math.log(point["learning_rate"] / 3e-4, 100)) for point in points) == list(range(6))


@pytest.mark.parametrize(
    ("space", "optimizer", "rate"),
    [
        ([], "soap", None),
        (["space.optimizer={choice: [adamw, sgd]}", "space.learning_rate={log_uniform: [0.01, 0.1]}"], "adamw", 0.01),
        (["space.learning_rate={choice: [0.00001, 0.001, 0.02]}"], "soap", 0.001),
    ],
)
def test_a_timed_search_tries_its_best_sizes_once_with_the_usual_optimizer_and_rate(space, optimizer, rate, tmp_path):
    spec, hardware = load_spec("heat_paraboloid", ["search.include=[]", *space], "cpu"), Hardware(False, False, True)
    record = Record(tmp_path, Search("id", spec, 0.0, "", None, {}), [])
    proposer, sizes = Proposer(record, hardware, 1), {"levels": 2, "factor": 0.5, "batch_size": 512, "lr_decay": 0.5}
    best = plan_trial(spec, "t000", sizes | {"optimizer": "adamw", "learning_rate": 0.02}, hardware)
    record.trials["t000"] = replace(best, reports=[Report(1, 1e-9, 0, 0, 0)])
    for _ in range(7):
        new = proposer.propose()
        record.trials[new.id] = replace(new, reports=[Report(1, 0.1, 0, 0, 0)])
    rate = rate or plan_trial(spec, "", sizes, hardware).settings.learning_rate
    corrected = [
        one.id for one in record.searched if one.params == sizes | {"optimizer": optimizer, "learning_rate": rate}
    ]
    assert corrected == ["t006"]


def test_tpe_follows_trials_that_are_still_running_and_avoids_those_that_diverge():
    def late_errors(seed, name):
        proposer, trials = sampler(seed, f"search.sampler={name}"), []
        for number in range(24):
            point = proposer.propose(number, trials)
            error = abs(math.log(point["learning_rate"] / 3e-3)) + math.log2(point["batch_size"] / 256)
            trials.append(trial(number, [error], "diverged" if point["optimizer"] == "sgd" else "running", point))
        return statistics.fmean(5 if one.l1_error is None else one.l1_error for one in trials[12:])

    guided, blind = (statistics.fmean(late_errors(seed, name) for seed in range(4)) for name in ("tpe", "random"))
    assert guided < 0.6 * blind


def verdicts(trials, to_come, apart=1, **options):
    standings = [(one, [report.l1_error for report in one.reports]) for one in trials]
    found = judge(SearchOptions(**options), standings, 2, to_come, apart)
    return [one.l1_error for one in found.promoted], sorted(one.l1_error for one in found.stopped)


@given(st.permutations(range(8)), st.integers(0, 20))
def test_the_best_third_is_promoted_and_only_the_hopeless_are_stopped(errors, to_come):
    trials = [trial(number, [error], "paused") for number, error in enumerate(errors)]
    assert verdicts(trials, to_come) == ([0, 1], list(range((8 + to_come) // 3, 8)))


def test_a_cohort_waits_for_members_that_can_still_arrive():
    trials = [trial(0, [2.0], "paused"), trial(1, [1.0], "paused")]
    assert verdicts(trials, 5, cohort=3) == ([], []) and verdicts(trials, 0, cohort=3) == ([1.0], [2.0])
    assert verdicts([*trials, trial(2, [])], 0, cohort=3)[0] == []
    assert verdicts([*trials, trial(2, [], "diverged")], 0, cohort=3)[0] == [1.0]
    assert verdicts(trials[:1], 5, cohort=1)[0] == [2.0]


@pytest.mark.parametrize("reports", [1, 2])
@pytest.mark.parametrize(("keep_one_in", "passing"), [(0, 5.0), (9, 1.0)])
def test_each_rung_has_the_odds_that_were_asked_for(reports, keep_one_in, passing):
    earlier = [trial(number, [float(number)] * 2, "stopped") for number in range(19)]

    def promoted(error):
        return verdicts([*earlier, trial(99, [error] * reports, "paused")], 50, keep_one_in=keep_one_in)[0]

    assert promoted(passing - 0.1) and not promoted(passing + 0.1)


@pytest.mark.parametrize(("changes", "apart"), [({}, True), ({"cohort": 1}, False), ({"apart": 0}, False)])
def test_depths_compete_apart_at_the_first_of_several_rungs(changes, apart):
    trials = [trial(n, [n + 100.0 * (n > 3)], "paused", {"levels": 1 + (n > 3)}) for n in range(8)]
    assert verdicts(trials, 50, keep_one_in=9, **changes)[0] == ([0, 104] if apart else [0])
    trials = [replace(one, reports=one.reports * 2) for one in trials]
    assert verdicts(trials, 50, keep_one_in=9)[0] == [0]


def test_a_slow_optimizer_gets_a_second_rung_and_a_hopeless_one_does_not():
    """Recorded on the paraboloid after a second. SOAP ends ten times better than AdamW."""
    errors = {"adamw": [1.3e-4, 3.3e-4, 6.8e-4, 7.4e-4], "soap": [7.9e-4, 1e-3], "sgd": [2.5e-2, 4e-2]}
    entries = [(error, name) for name, found in errors.items() for error in found]
    trials = [trial(n, [error], "paused", {"optimizer": name}) for n, (error, name) in enumerate(entries)]
    assert verdicts(trials, 50, keep_one_in=4)[0] == [1.3e-4, 7.9e-4]
    assert sorted(sum(verdicts(trials, 0, keep_one_in=4), [])) == sorted(error for error, _ in entries)
    assert verdicts([replace(one, reports=one.reports * 2) for one in trials], 50, keep_one_in=4)[0] == [1.3e-4, 3.3e-4]
