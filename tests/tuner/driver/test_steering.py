"""Timed searches, included and inherited trials, objectives, the closing lines and the record's self-check."""

import json
import shlex
import shutil
from dataclasses import replace

import pytest

from kolmogorov import InputError, load_solver
from kolmogorov_tuner.cli import build_parser
from kolmogorov_tuner.driver.inheritance import inherit, open_source
from kolmogorov_tuner.driver.search import prepare
from kolmogorov_tuner.execution.worker import TrialRun
from kolmogorov_tuner.policy.edges import edge_hints, edges
from kolmogorov_tuner.policy.planning import auto_rate, plan_trial
from kolmogorov_tuner.reporting.advice import gain_lines, next_step
from kolmogorov_tuner.store.record import Record, Report, Search, Trial
from kolmogorov_tuner.store.standings import best
from kolmogorov_tuner.store.writer import Writer
from searching import TINY, coordinator_of, drive, new_search
from support import story

TIMED = TINY.replace("steps: 45", "time_limit: 2.5s")


def follow(command, folder):
    """A printed `tuner run`, through the real parser."""
    arguments = build_parser().parse_args(shlex.split(command)[1:])
    spec = prepare(arguments.spec, arguments.set, None, arguments.time)
    writer = Writer(Record(folder, Search("next", spec, 0.0, "", None, {}), []))
    inherit(open_source(arguments.source, spec), writer)
    writer.search()
    return drive(folder)


@pytest.fixture(scope="module")
def too_low(tmp_path_factory):
    folder = tmp_path_factory.mktemp("low") / "my search"
    return drive(new_search(folder, "learning_rate={log_uniform: [1e-7, 1e-5]}", "search.trials=5", "search.steps=180"))


def test_the_next_command_leaves_a_range_that_is_too_low_and_keeps_the_trials(too_low, tmp_path):
    reason, command = next_step(too_low, best(too_low))
    after = follow(command, tmp_path / "next")
    assert "learning_rate" in reason and story(after.folder)[:5] == story(too_low.folder) and len(after.trials) == 13
    assert best(after).l1_error < best(too_low).l1_error / 10
    assert all(trial.settings.learning_rate > 1e-5 for trial in after.searched[5:])


def test_a_search_of_another_problem_is_no_source(too_low):
    with pytest.raises(InputError, match="another problem.*problem.dim"):
        open_source(str(too_low.folder), prepare(str(too_low.folder), ["problem.dim=2"], None))


def test_inherited_trials_are_scored_on_a_new_objective(too_low, tmp_path):
    folder = shlex.quote(str(too_low.folder))
    after = follow(f"tuner run {folder} --from {folder} --set search.objective=max_error", tmp_path / "next")
    assert len(after.trials) == 5 and all(trial.score > trial.l1_error for trial in after.searched)


def test_a_range_that_holds_the_best_rate_gets_no_hint(tmp_path):
    record = drive(new_search(tmp_path / "out", "learning_rate={log_uniform: [1e-4, 10]}", "search.scheduler=none"))
    assert edge_hints(record) == [] and "--from" not in next_step(record, best(record))[1]


@pytest.mark.parametrize(("state", "hinted"), [("stopped", False), ("completed", True)])
def test_a_smaller_batch_is_advised_only_by_trials_that_had_their_whole_budget(state, hinted, tmp_path):
    record = Record.open(new_search(tmp_path / "out", "batch_size={choice: [16, 32, 64]}"))
    for number, size in enumerate([16, 16, 32, 32, 64, 64]):
        trial = Trial(f"t{number:03d}", {"batch_size": size}, None, 9, 0, 0, 0, state=state if number else "completed")
        record.trials[trial.id] = replace(trial, reports=[Report(1, number + 1.0, 0, 0, 0)], has_weights=True)
    assert [edge.wider.values for edge in edges(record)] == [[16, 32, 64, 8]] * hinted


def test_identical_settings_are_trained_once_and_an_exhausted_space_ends_the_search(tmp_path):
    """Antithetic paths come in pairs, so 4 and 5 are the same."""
    space = "learning_rate=0.01", "paths={choice: [4, 5, 8]}", "bias={choice: [true, false]}"
    record = drive(new_search(tmp_path / "out", *space, "search.include=[{paths: 8}]"))
    assert len({trial.settings for trial in record.searched}) == len(record.searched) == 4
    assert record.search.exhausted and all(trial.ended for trial in record.searched)
    reason, command = next_step(record, best(record))
    assert "Every point" in reason and command.startswith(f"tuner train {record.folder} --time")


def test_included_trials_run_first_and_whole_and_the_gain_over_the_default_is_told(tmp_path):
    record = drive(new_search(tmp_path / "out", "search.include=[{learning_rate: 0.05, momentum: 0.9}, {}]"))
    first, default = record.searched[:2]
    assert (first.settings.learning_rate, first.settings.momentum, default.settings.learning_rate) == (0.05, 0.9, 0.01)
    assert first.state == default.state == "completed" and len(record.searched) == 9
    (line,) = gain_lines(record, best(record))
    assert f"{default.l1_error / best(record).l1_error:.2g} times" in line


@pytest.mark.parametrize("objective", ["max_error", "latency"])
def test_the_objective_picks_the_winner(objective, tmp_path):
    space = "learning_rate=0.03", "factor={grid: [0.25, 2, 4, 8]}", "search.steps=180", "search.trials=auto"
    target = ["search.target_error=0.03"] * (objective == "latency")
    record = drive(new_search(tmp_path / "out", *space, *target, f"search.objective={objective}"))
    met = [trial for trial in record.searched if trial.l1_error < 0.03]
    if objective == "latency":
        assert record.searched[0] not in met and len(met) > 1 and best(record) == met[0]
    else:
        assert best(record).score == min(trial.score for trial in record.searched) > best(record).l1_error


def test_a_resumed_search_counts_stored_latencies_on_the_scale_of_its_new_trials(tmp_path):
    space = "learning_rate=0.03", "factor={grid: [2, 8]}", "search.trials=auto"
    folder = new_search(tmp_path / "out", *space, "search.objective=latency", "search.target_error=10")
    record = drive(folder, reports=1)
    (small,), counted = record.searched, record.searched[0].latency
    assert small.state == "completed"
    Writer(record).trial(small, latency=1.0, reports=[replace(small.reports[0], score=1.0)])
    record = drive(folder)
    assert len(record.searched) == 2 and (best(record).id, best(record).score) == (small.id, counted)


def test_a_timed_search_ends_with_an_annealed_winner_also_when_it_was_dropped_midway(tmp_path):
    folder = new_search(tmp_path / "out", text=TIMED)
    assert "paused" in [trial.state for trial in drive(folder, reports=2).searched]
    record = drive(folder)
    winner = best(record)
    assert winner.state == "completed" and winner.leading and all(trial.ended for trial in record.searched)
    assert winner.reports[-1].learning_rate < 0.05 * winner.settings.learning_rate and winner.steps == winner.step
    assert load_solver(folder).model.settings == winner.settings


@pytest.mark.parametrize(
    ("changes", "trained", "rate"),
    [
        ({}, 10, 0.25),
        ({}, 5, 0.5),
        ({"learning_rate": 0.5}, 10, 0.25),
        ({"learning_rate": 0.1}, 10, 0.1),
        ({"optimizer": "adamw", "learning_rate": 1}, 10, 1),
    ],
)
def test_a_leader_goes_on_at_a_lower_rate_the_more_its_rungs_have_refined_it(changes, trained, rate, tmp_path):
    """Rates are multiples of what `auto` picks. At the whole of it the paraboloid ends four times worse."""
    text = "{problem: black_scholes, space: {}, search: {time_limit: 60s}}"
    coordinator = coordinator_of(new_search(tmp_path / "out", text=text))
    spec, hardware = coordinator.spec, coordinator.hardware
    usual = auto_rate(spec, plan_trial(spec, "", changes, hardware), hardware, 60)
    trial = plan_trial(spec, "t000", changes | {"learning_rate": changes.get("learning_rate", 1) * usual}, hardware)
    coordinator.writer.trial(trial, reports=[Report(1, 0.1, 0, 0, trained)], rungs=[1], leading=True)
    coordinator.waiting.append(trial)
    task = coordinator.next_task()
    assert task.settings == trial.settings
    assert TrialRun(task)._start().cooling * trial.settings.learning_rate == pytest.approx(rate * usual, rel=0.01)


def test_a_budget_that_outlasts_the_time_limit_is_annealed_within_it(tmp_path):
    winner = best(drive(new_search(tmp_path / "out", "search.steps=1e8", "search.time_limit=1s")))
    assert (winner.state, winner.reason) == ("completed", "time") and winner.step < 1e5
    assert winner.reports[-1].learning_rate < 0.05 * winner.settings.learning_rate


@pytest.mark.parametrize("name", ["t000", "t002", "t004"])
@pytest.mark.parametrize("content", [None, "", "[]", '{"id": "t000"}', "another's"])
def test_a_missing_or_damaged_trial_file_costs_no_other_trial(too_low, tmp_path, name, content):
    folder = shutil.copytree(too_low.folder, tmp_path / "out")
    Writer(Record.open(folder)).search()
    file, document = folder / f"trials/{name}.json", json.loads((folder / "search.json").read_text())
    if content is None:
        file.unlink()
    else:
        file.write_text((folder / "trials/t001.json").read_text() if content == "another's" else content)
    document["spec"]["search"] |= {"trials": 6, "steps": 9}
    (folder / "search.json").write_text(json.dumps(document))
    record = drive(folder)
    assert record.lost == [name] and list(record.trials)[-1] == "t005" and len(record.trials) == 5
    assert story(folder)[:4] == [entry for entry in story(too_low.folder) if entry[0] != name]


def test_the_leader_of_an_interrupted_search_can_be_loaded_though_it_is_unfinished(tmp_path):
    record = drive(new_search(tmp_path / "out"), reports=3)
    assert not best(record).ended and load_solver(record.folder).model.settings == best(record).settings


def test_check_shows_the_plan_and_answers_for_a_huge_network(cli):
    status, out, _ = cli("check", "black_scholes", "--time", "2m", "--set", "search.trials=2")
    assert status == 0 and "annealed at the deadline" in out
    huge = "--set=factor=1024", "--set=levels=7", "--set=search.include=[]", "--set=search.trials=1"
    status, out, _ = cli("check", "heat_paraboloid", *huge)
    assert status == 0 and "Warning: this machine has" in out
