"""`lifelong reproduce`: the five panels of the paper's Figure 1, and the one that it left out."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from lifelong_dask.app.commands._steps import Step, directly
from lifelong_dask.app.commands.options import ReproduceOptions, RunOptions
from lifelong_dask.app.commands.run import compute, exclusive, prepare
from lifelong_dask.app.protocol.folder import RunFolder
from lifelong_dask.app.protocol.results import Computed, Run, closing_view, write_results
from lifelong_dask.app.report import figures, page, paper
from lifelong_dask.app.report.view import Grid, View
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.phrases import number, plural, with_error
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.store.files import write_whole
from lifelong_dask.io.store.spreadsheets import write_csv


class Reproduction(Computed):
    comparison: list[dict[str, Any]]


def execute(settings: ReproduceOptions, step: Step = directly) -> Reproduction:
    out, runs = Path(settings.out), []
    if RunFolder(out).record():
        raise InputError(f"{out} holds a single run, whose files would be overwritten. Choose another folder.")
    with Cluster(settings) as cluster, exclusive(settings.out), ExitStack() as folders:
        for name, methods in paper.METHODS.items():
            folders.enter_context(exclusive(out / name))
            of_panel = RunOptions.checked(
                source=name, out=out / name, methods=methods, repeats=settings.repeats, seed=settings.seed
            )
            runs.append(prepare(of_panel, cluster, step))
        step("repeats", compute, runs, cluster)
        results = [step("report", write_results, run, cluster) for run in runs]
        notes = [f"{result['dataset']}: {note}" for result in results for note in result["notes"]]
        return step("figure 1", _combine, runs, out, notes)


def _combine(runs: list[Run], out: Path, notes: list[str]) -> Reproduction:
    findings = {run.dataset.name: run.findings() for run in runs}
    rows = [row for panel in findings.values() for row in panel.rows()]
    comparison, figure = paper.compare(rows), figures.png(figures.figure_1(findings))
    write_csv(out / "summary.csv", [pd.DataFrame(rows)])
    write_csv(out / "comparison.csv", [pd.DataFrame(comparison)])
    write_whole(out / "figure.png", figure)
    write_whole(out / "report.html", page.render_reproduction(findings, comparison, figure).encode())
    fits = total(panel.fits.sum(axis=0) for panel in findings.values())
    return {
        "out": str(out),
        "repeats": runs[0].repeats,
        "computed_repeats": sum(len(run.missing) for run in runs),
        "iterative_fits": int(fits[0]),
        "unconverged_fits": int(fits[1]),
        "comparison": comparison,
        "summary": rows,
        "notes": notes,
    }


def view(result: Reproduction) -> View:
    rows = [
        [
            r["dataset"],
            str(r["observed_tasks"]),
            r["method"],
            with_error(r["mean"], r["sem"]),
            number(r["paper"]),
            number(round(r["errors_better"], 1)),
        ]
        for r in result["comparison"]
    ]
    yield Grid(
        f"Figure 1, {plural(result['repeats'], 'repeat')}",
        ["data set", "observed", "method", "here", "paper", "errors better"],
        rows,
        (0, 2),
    )
    yield from closing_view(result)
