"""The one rung rule: trials pause at a rung, and the best of those that have reached it are promoted (ASHA).

A verdict follows from the record alone, so a resumed search reaches it again.
"""

import statistics
from collections import defaultdict
from dataclasses import dataclass, field

from ..spec.options import SearchOptions
from ..store.record import Trial

# Times the median score.
_HOPELESS = 4
Standing = tuple[Trial, list[float]]
"""A trial, and its score at each rung that it has reached. Lower is better."""


@dataclass
class Verdicts:
    promoted: list[Trial] = field(default_factory=list)
    """The highest rung first, and there the best first."""
    stopped: list[Trial] = field(default_factory=list)
    """Those that no later arrivals could lift into the best."""


def judge(options: SearchOptions, standings: list[Standing], rungs: int, to_come: int, apart: int) -> Verdicts:
    """On the paused trials. `to_come` is the most trials that may still start.

    Deep networks start slowly, so at the first `apart` rungs each depth has a contest of its own. At the very first,
    so has each optimizer that is not hopeless: SOAP trails AdamW until it has learnt its bases.
    """
    verdicts = Verdicts()
    for rung in reversed(range(rungs)):
        arrived = sorted((entry for entry in standings if len(entry[1]) > rung), key=lambda entry: entry[1][rung])
        coming = to_come + sum(len(scores) <= rung and not trial.ended for trial, scores in standings)
        # The first to arrive would pass unjudged.
        ready = not coming or len(arrived) >= (min(options.cohort, options.odds) if rung else options.cohort)
        ranked, separate = [trial for trial, _ in arrived], rung < apart and options.cohort > 1
        places = _places(ranked, ["levels"] * separate)
        if separate and arrived and not rung:
            limit = _HOPELESS * statistics.median_low(scores[0] for _, scores in arrived)
            places |= _places([trial for trial, scores in arrived if scores[0] <= limit], ["levels", "optimizer"])
        for trial, scores in arrived:
            if trial.state == "paused" and len(scores) == rung + 1:
                place, size = places[trial.id]
                if place >= max(1, (size + coming) // options.odds):
                    verdicts.stopped.append(trial)
                elif ready and place < max(1, size // options.odds):
                    verdicts.promoted.append(trial)
    return verdicts


def _places(ranked: list[Trial], names: list[str]) -> dict[str, tuple[int, int]]:
    """Each trial's place among those that share these settings, and their number."""
    contests = defaultdict(list)
    for trial in ranked:
        contests[tuple(map(trial.config.get, names))].append(trial.id)
    return {name: (place, len(contest)) for contest in contests.values() for place, name in enumerate(contest)}
