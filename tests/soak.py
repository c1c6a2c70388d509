"""Kills a search at seeded random moments, and compares its end with an unbroken one. Too slow for CI.

python tests/soak.py [KILLS] [SEED]
"""

import random
import sys
import tempfile
import time
from pathlib import Path

import conftest  # noqa: F401  (sets the tests' environment)
from support import SMALL_SEARCH, Command, assert_mirrored, state_of, story, trials_of, tuner, wait_for

kills, seed = map(int, [*sys.argv[1:], *["20", "0"][len(sys.argv) - 1 :]])
generator = random.Random(seed)
with tempfile.TemporaryDirectory() as scratch:
    base = Path(scratch)
    folder = base / "broken"
    (base / "spec.yaml").write_text(SMALL_SEARCH.replace("trials: 8", f"trials: {2 * kills}"))

    def reports():
        return sum(len(trial.reports) for trial in trials_of(folder))

    for kill in range(kills):
        phase = "closing" if kill >= kills - 2 else generator.choice(["starting", "training", "training"])
        with Command("run", "spec.yaml", "--out", folder, cwd=base) as command:
            before = reports()
            if phase == "training":
                wait_for(lambda before=before: reports() > before)
            if phase == "closing":
                wait_for(lambda: sum(trial.ended for trial in trials_of(folder)) == 2 * kills)
            time.sleep(generator.uniform(0, {"starting": 7, "training": 1, "closing": 3}[phase]))
            assert command.process.poll() is None, command.err
            command.process.kill()
            command.process.wait()
        state = state_of(folder)["state"] if (folder / "search.json").exists() else "not begun"
        print(f"kill {kill + 1} while {phase}: {state}, {reports()} reports", flush=True)
        assert state in ("interrupted", "not begun") or (phase, state) == ("closing", "finished")
    tuner("resume", folder, cwd=base)
    tuner("run", "spec.yaml", "--out", "unbroken", cwd=base)
    assert story(folder) == story(base / "unbroken")
    assert_mirrored(folder)
    print(f"Survived {kills} kills: {2 * kills} trials, equal to an unbroken search, each once in MLflow.")
