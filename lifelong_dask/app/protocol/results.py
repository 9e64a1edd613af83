"""From a run's finished repeats to its summary, results.zarr, figure and page."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import pandas as pd

from lifelong_dask.app.inputs.dataset import Dataset
from lifelong_dask.app.protocol.folder import RunFolder
from lifelong_dask.app.report import figures, page, wording
from lifelong_dask.app.report.view import View
from lifelong_dask.core.phrases import plural
from lifelong_dask.evaluate.experiment.diagnostics import diagnose
from lifelong_dask.evaluate.experiment.findings import Findings
from lifelong_dask.evaluate.experiment.plan import Plan
from lifelong_dask.evaluate.experiment.repeat import Repeat
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.store.files import write_whole
from lifelong_dask.io.store.spreadsheets import write_csv


class Computed(TypedDict):
    """What a run and the reproduction both report."""

    out: str
    repeats: int
    computed_repeats: int
    iterative_fits: int
    unconverged_fits: int
    summary: list[dict[str, Any]]
    notes: list[str]


class RunResult(Computed):
    dataset: str
    answer: str
    transfer_helps: bool


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    dataset: Dataset
    plan: Plan
    repeats: int
    # The repeats that were not finished when this command began.
    missing: list[int]
    notes: list[str]

    def findings(self) -> Findings:
        return Findings.of(self.dataset.name, self.plan, lambda: self.folder.results(self.repeats))


def write_results(run: Run, cluster: Cluster) -> RunResult:
    folder, dataset, plan = run.folder, run.dataset, run.plan
    findings = run.findings()
    folder.gather(plan, run.repeats, dataset.name)
    rows, answer = findings.rows(), wording.answer(findings)
    notes = [*run.notes, *wording.caveats(findings)]
    write_csv(folder.path / "summary.csv", [pd.DataFrame(rows)])
    write_whole(folder.path / "figure.png", figures.png(figures.scores(findings)))
    small = cluster.fits_in_memory(dataset.cells) or plan.contrast
    first = Repeat(dataset.in_memory if small else dataset.on(cluster.dask()), plan, 0)
    write_whole(
        folder.path / "report.html", page.render(findings, diagnose(first, findings.shown_settings), notes).encode()
    )
    helps = bool(findings.verdict and findings.verdict.helps)
    folder.describe(
        plan, dataset.source.fingerprint, dataset.name, repeats=run.repeats, answer=answer, transfer_helps=helps
    )
    return {
        "repeats": run.repeats,
        "answer": answer,
        "transfer_helps": helps,
        "dataset": dataset.name,
        "out": str(folder.path),
        "computed_repeats": len(run.missing),
        "iterative_fits": int(findings.fits[:, 0].sum()),
        "unconverged_fits": int(findings.fits[:, 1].sum()),
        "summary": rows,
        "notes": notes,
    }


def closing_view(result: Computed) -> View:
    if result["iterative_fits"]:
        yield f"{result['unconverged_fits']:,} of {plural(result['iterative_fits'], 'iterative fit')} did not converge."
    yield (
        f"Computed {plural(result['computed_repeats'], 'new repeat')}. The report is "
        f"{Path(result['out']) / 'report.html'}"
    )
