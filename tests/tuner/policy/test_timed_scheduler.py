"""How a timed search spends its time, replayed on learning curves."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kolmogorov.hardware import Hardware
from kolmogorov_tuner.policy.outlook import projected, projections, strain
from kolmogorov_tuner.policy.planning import plan_trial
from kolmogorov_tuner.policy.timed import TimedScheduler
from kolmogorov_tuner.spec.loading import load_spec
from kolmogorov_tuner.store.record import Report
from kolmogorov_tuner.store.standings import best
from replay import replay

# Recorded on the paraboloid, after 1, 4 and 16 nominal seconds. The gated network starts last and ends first.
DEFAULT, GATED = [(1, 9.9e-3), (4, 6.9e-4), (16, 4.1e-5)], [(1, 1.6e-2), (4, 8.1e-4), (16, 1.8e-5)]


def poor(count, seed=0):
    factors = [10 ** random.Random(seed + n).uniform(0.2, 2) for n in range(count)]
    return [[(seconds, factor * error) for seconds, error in DEFAULT] for factor in factors]


def spec(time, *overrides):
    return load_spec("general", overrides, "cpu", time)


def test_two_cores_try_16_settings_and_give_most_of_the_time_to_a_slow_starter_that_ends_best():
    found = replay(spec(100), [DEFAULT, GATED, *poor(99)], 2, pooled=True)
    winner = best(found.record)
    assert (winner.id, winner.state, winner.reports[-1].clock) == ("t001", "completed", 100)
    assert len(found.record.trials) >= 2 + 16 and winner.train_seconds > 95 and found.exploring < 0.33
    assert found.last_slots == 2 and found.busy > 0.9


def test_a_sampled_trial_that_is_far_better_takes_over_from_the_leader():
    great = [(seconds, error / 10) for seconds, error in DEFAULT]
    found = replay(spec(100, "search.include=[{}]"), [DEFAULT, *poor(6), great, *poor(99)], 2, pooled=True)
    assert best(found.record).id == "t007" and found.record.trials["t000"].leading


@pytest.mark.parametrize(("first_error", "overtakes"), [(0.047, False), (0.02, True)])
def test_a_trial_with_one_rung_displaces_a_leader_only_if_it_is_clearly_ahead(first_error, overtakes):
    """The leader's flat curve, and the 0.047, were recorded on the basket's largest error."""
    record = replay(spec(10), poor(99), 2, pooled=True).record
    leader, late = (
        [(seconds, Report(1, error, 0, 0, seconds)) for seconds, error in curve]
        for curve in ([(1, 0.050), (3.5, 0.037), (10, 0.034)], [(1, first_error)])
    )
    assert projected(record, late, 23) < projected(record, leader, 41), "each alone"
    own, other = projections(record, [leader, late], [41, 23])
    assert (other < own) == overtakes


def test_a_leader_that_is_overtaken_frees_its_slot_at_its_next_report():
    great = [(seconds, error / 10) for seconds, error in DEFAULT]
    record = replay(spec(100, "search.include=[{}]"), [DEFAULT, great, *poor(99)], 2, pooled=True).record
    old, new = record.trials["t000"], record.trials["t001"]
    assert old.leading and old.reports[-1].clock < new.reports[new.rungs[-1] - 1].clock + 5 < 55


def test_a_lead_on_short_rungs_does_not_outweigh_a_leaders_long_training():
    """Recorded on the paraboloid, for two trials that differ only in their rate."""
    record = replay(spec(10), poor(99), 2, pooled=True).record
    curves = [
        [(seconds, Report(1, error, 0, 0, seconds)) for seconds, error in zip((2, 7, 21), errors, strict=False)]
        for errors in ((2.5e-4, 3.7e-5, 1.7e-6), (9.1e-5, 1.6e-5))
    ]
    leader, late = projections(record, curves, [101, 59])
    assert leader < late


def test_a_quick_starter_does_not_inherit_the_slope_of_a_leader_that_started_slowly():
    """Recorded on the paraboloid. The late trial ended at 4.9e-7, and the leader ends near 3e-7."""
    record = replay(spec(10), poor(99), 2, pooled=True).record
    curves = [
        [(seconds, Report(1, error, 0, 0, seconds)) for seconds, error in zip((1, 4, 15), errors, strict=False)]
        for errors in ((3.5e-3, 1e-4, 2.8e-6), (2e-4, 1.3e-5))
    ]
    leader, late = projections(record, curves, [82, 39])
    assert leader < late


@pytest.mark.parametrize("place", range(8, 17))
@pytest.mark.parametrize("levels_off", [True, False])
def test_a_late_trial_takes_the_last_stretch_only_if_its_lead_holds_at_the_top_rung(place, levels_off):
    late = [(1, 5e-4), (4, 1.5e-5), (16, 1.4e-5 if levels_off else 1e-6), (17, 1.4e-5 if levels_off else 9e-7)]
    steep = [*DEFAULT, (17, 3.5e-5)]
    found = replay(spec(100, "search.include=[{}]"), [steep, *poor(place - 1), late, *poor(99)], 2, pooled=True)
    assert len(found.record.trials[f"t{place:03d}"].rungs) == 3
    assert best(found.record).id == ("t000" if levels_off else f"t{place:03d}")
    assert found.last_slots == 2 and found.busy > 0.85


def test_the_default_leads_where_the_reference_cannot_tell_the_trials_apart(monkeypatch):
    monkeypatch.setattr("kolmogorov_tuner.policy.outlook.measured", lambda record, report: max(report.l1_error, 0.1))
    assert best(replay(spec(100), [DEFAULT, GATED, *poor(99)], 2, pooled=True).record).id == "t000"


def test_one_slot_promotes_its_best_trial_before_the_last_stretch():
    winner = best(replay(spec(50, "search.include=[]"), poor(99), 1, pooled=True, switch_seconds=0.6).record)
    assert winner.state == "completed" and len(winner.rungs) > 1


def test_64_slots_stay_busy():
    found = replay(spec(120), poor(500), 64, switch_seconds=0.1)
    assert found.busy > 0.85 and found.last_slots == 64 and len(found.record.trials) > 300


def test_under_latency_the_fastest_that_meets_the_target_wins():
    curves = [[(seconds, factor * error) for seconds, error in DEFAULT] for factor in (1, 2, 100)] + poor(99)
    latency = spec(100, "search.objective=latency", "search.target_error=5e-5")
    assert best(replay(latency, curves, 2, True, latencies=[9, 3, 1] + [10] * 99).record).id == "t001"


@pytest.mark.parametrize("scheduler", ["asha", "none"])
@given(st.floats(2, 1e5), st.sampled_from([1, 2, 3, 8]), st.booleans(), st.integers(1, 40), st.integers(0, 3))
def test_any_plan_ends_on_time_with_a_completed_winner(scheduler, time, slots, pooled, trials, included):
    entries = [{"seed": seed} for seed in range(included)]
    options = {"time_limit": time, "trials": trials, "include": entries, "scheduler": scheduler}
    found = replay(
        load_spec({"problem": "black_scholes", "space": {}, "search": options}), poor(40), slots, pooled, 0.01
    )
    assert all(trial.ended for trial in found.record.searched) and best(found.record).state == "completed"
    assert found.record.wall_seconds < time + 1.1 and len(found.record.trials) <= trials
    assert scheduler == "none" or best(found.record).reports[-1].clock >= time - 1e-6


def test_a_rate_that_is_too_high_for_the_whole_time_does_not_lead_on_its_quick_start():
    """Recorded on the paraboloid. Trained to the end, the high rate is over ten times worse."""
    search, hardware = load_spec("heat_paraboloid", [], "cpu", 95), Hardware(False, False, True)
    scheduler, promises = TimedScheduler(replay(search, poor(99), 2, pooled=True).record, True), []
    for rate, size, errors in ((0.024, 256, (1.9e-4, 5.9e-6, 1.8e-6)), (0.0017, 512, (2e-4, 1.1e-5, 2.3e-6))):
        params = {"levels": 2, "factor": 0.5, "optimizer": "soap", "batch_size": size, "learning_rate": rate}
        curve = [(seconds, Report(1, error, 0, 0, seconds)) for seconds, error in zip((1, 4, 15), errors, strict=True)]
        promises.append(scheduler.promise(plan_trial(search, "t", params, hardware), curve, 90))
    assert promises[0] > 3 * promises[1] and strain(plan_trial(search, "t", {}, hardware)) == 1
