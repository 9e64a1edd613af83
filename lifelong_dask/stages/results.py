"""From a run's finished repeats to its summary, results.zarr, figure and page."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from lifelong_dask.cluster.connection import Cluster
from lifelong_dask.protocol.diagnostics import diagnose
from lifelong_dask.protocol.findings import Findings
from lifelong_dask.protocol.plan import Plan
from lifelong_dask.protocol.repeat import Repeat
from lifelong_dask.report import figures, page, wording
from lifelong_dask.stages.dataset import Dataset
from lifelong_dask.store.files import write_whole
from lifelong_dask.store.runs import RunFolder
from lifelong_dask.store.spreadsheets import write_csv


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


def write_results(run: Run, cluster: Cluster) -> dict[str, Any]:
    folder, dataset, plan, findings = run.folder, run.dataset, run.plan, run.findings()
    folder.gather(plan, run.repeats, dataset.name)
    rows, answer = findings.rows(), wording.answer(findings)
    notes = [*run.notes, *wording.caveats(findings)]
    write_csv(folder.path / "summary.csv", [pd.DataFrame(rows)])
    write_whole(folder.path / "figure.png", figures.png(figures.scores(findings)))
    small = cluster.fits_in_memory(dataset.cells) or plan.contrast
    first = Repeat(dataset.in_memory() if small else dataset.on(cluster.dask()), plan, 0)
    write_whole(
        folder.path / "report.html",
        page.render(findings, diagnose(first, findings.shown_settings), notes).encode(),
    )
    outcome = {
        "repeats": run.repeats,
        "answer": answer,
        "transfer_helps": bool(findings.verdict and findings.verdict.helps),
    }
    folder.describe(plan, dataset.store.fingerprint, dataset.name, **outcome)
    return outcome | {
        "dataset": dataset.name,
        "out": str(folder.path),
        "computed_repeats": len(run.missing),
        "iterative_fits": int(findings.fits[:, 0].sum()),
        "unconverged_fits": int(findings.fits[:, 1].sum()),
        "summary": rows,
        "notes": notes,
    }
