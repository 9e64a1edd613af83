"""All five panels of the paper's Figure 1, and the subspace method that it left out on Animals."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from lifelong_dask.cluster.connection import Cluster
from lifelong_dask.core.sources import total
from lifelong_dask.errors import InputError
from lifelong_dask.report import figures, page, paper
from lifelong_dask.settings import ReproduceSettings, RunSettings
from lifelong_dask.stages.results import Run, write_results
from lifelong_dask.stages.run import compute, exclusive, prepare
from lifelong_dask.stages.steps import Step, directly
from lifelong_dask.store.files import write_whole
from lifelong_dask.store.runs import RunFolder
from lifelong_dask.store.spreadsheets import write_csv


def reproduce(settings: ReproduceSettings, step: Step = directly) -> dict[str, Any]:
    out, runs = Path(settings.out), []
    if RunFolder(out).record():
        raise InputError(f"{out} holds a single run, whose files would be overwritten. Choose another folder.")
    with Cluster(settings) as cluster, exclusive(settings.out), ExitStack() as folders:
        for name, methods in paper.METHODS.items():
            folders.enter_context(exclusive(out / name))
            own = RunSettings.checked(
                source=name, out=out / name, methods=methods, repeats=settings.repeats, seed=settings.seed
            )
            runs.append(prepare(own, cluster, step))
        step("repeats", compute, runs, cluster)
        results = [step("report", write_results, run, cluster) for run in runs]
        notes = [f"{result['dataset']}: {note}" for result in results for note in result["notes"]]
        return step("figure 1", _combine, runs, out) | {"notes": notes}


def _combine(runs: list[Run], out: Path) -> dict[str, Any]:
    findings = {run.dataset.name: run.findings() for run in runs}
    rows = [row for own in findings.values() for row in own.rows()]
    comparison, figure = paper.compare(rows), figures.png(figures.figure_1(findings))
    write_csv(out / "summary.csv", [pd.DataFrame(rows)])
    write_csv(out / "comparison.csv", [pd.DataFrame(comparison)])
    write_whole(out / "figure.png", figure)
    write_whole(out / "report.html", page.render_reproduction(findings, comparison, figure).encode())
    fits = total(own.fits.sum(axis=0) for own in findings.values())
    return {
        "out": str(out),
        "repeats": runs[0].repeats,
        "computed_repeats": sum(len(run.missing) for run in runs),
        "iterative_fits": int(fits[0]),
        "unconverged_fits": int(fits[1]),
        "comparison": comparison,
        "summary": rows,
    }
