"""Draws the docs' two figures from benchmarks/results and the paper's curves.

published_curves.csv is averaged from the logs that Berner, Dablander and Grohs published with their code (MIT).
"""

import json

import pandas as pd
from matplotlib.figure import Figure

from harness import RESULTS, ROOT

published = pd.read_csv(ROOT / "benchmarks/published_curves.csv")
figure = Figure(figsize=(11, 2.9), layout="constrained")
ours = json.loads((RESULTS / "error_for_time.json").read_text())
for axes, (name, points) in zip(figure.subplots(1, len(ours), sharey=True), ours.items(), strict=True):
    paper = published[published["problem"] == name]
    axes.loglog(paper["train_seconds"], paper["l1_error_mean"], color="0.4", label="the paper, 2 to 4 V100s")
    axes.loglog(*zip(*sorted(points.values()), strict=True), "o-", label="tuner, 2 CPU cores")
    axes.set(title=name, xlabel="seconds of training")
figure.axes[0].set_ylabel("L1 error")
figure.axes[1].legend(frameon=False, loc="lower left")
figure.savefig(ROOT / "docs/images/error-for-time.png", dpi=110)

figure = Figure(figsize=(6.5, 3.4), layout="constrained")
axes, paper = figure.subplots(), published[(published["problem"] == "black_scholes") & (published["step"] <= 22_000)]
axes.errorbar(paper["step"], paper["l1_error_mean"], paper["l1_error_std"], color="0.4", label="the paper, four seeds")
rerun = pd.read_csv(RESULTS / "paper_run.csv")
axes.semilogy(rerun["step"], rerun["l1_error"], "o-", label="recipe: paper, seed 0")
axes.set(xlabel="step", ylabel="L1 error", title="Black-Scholes, Table 5 at full size")
axes.legend(frameon=False)
figure.savefig(ROOT / "docs/images/paper-run.png", dpi=110)
