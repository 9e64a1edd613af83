"""`lifelong predict`: adapt a saved prior to each task in the support rows, and predict the query rows."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from lifelong_dask.app.commands.options import PredictOptions
from lifelong_dask.app.inputs.queries import QUERY_ROW, TOTAL, QueryFiles
from lifelong_dask.app.report.view import View
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, owners_of
from lifelong_dask.core.numerics.compiling import interpreted
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.phrases import plural
from lifelong_dask.core.progress import step
from lifelong_dask.data.encoding.novelty import surprise_notes
from lifelong_dask.data.encoding.spelling import id_notes
from lifelong_dask.data.panel.reading import later_tidier
from lifelong_dask.data.table import Column, Rows, Table
from lifelong_dask.io.cluster.connection import Cluster, check_visible
from lifelong_dask.io.cluster.shuffle import group_by_task
from lifelong_dask.io.cluster.spill import spill, spilled
from lifelong_dask.io.readers.reader import reading_options
from lifelong_dask.io.store import priors
from lifelong_dask.io.store.files import check_output
from lifelong_dask.io.store.spreadsheets import check_table_name, write_table
from lifelong_dask.io.store.tasks import manifest_address
from lifelong_dask.predict.arrivals import fresh_rows, tidied
from lifelong_dask.predict.explain.parts import explain_rows
from lifelong_dask.predict.model import Model
from lifelong_dask.predict.outputs import output_columns, output_names
from lifelong_dask.predict.totals import Sums, totals_frame

_UNPAIRED = "\0unpaired"
_MOST_INTERPRETED = 200_000
_NEWTON_STEPS = 10


class Predicted(TypedDict):
    out: str
    rows: int
    totals: int | None
    tasks: int
    tasks_without_support: int
    support_rows: int
    notes: list[str]


def execute(settings: PredictOptions) -> Predicted:
    model = priors.load(settings.prior)
    check_table_name(settings.out)
    check_output(settings.out, settings.prior, settings.query, settings.support)
    quantiles = tuple(dict.fromkeys(settings.quantiles))
    by = None if settings.total_by is None else tuple(dict.fromkeys(settings.total_by))
    if by is not None and settings.explain:
        raise InputError("--explain splits single predictions, so it does not go with --total-by.")
    inputs = QueryFiles(model, reading_options(settings, model.form), output_names(model, quantiles), by)
    with Cluster(settings) as cluster:
        scratch = cluster.scratch()
        predictor = _Predictor(model, settings.level, quantiles, settings.explain, scratch)
        # Which periods are whole, and which are empty, is decided on all rows together.
        roles = model.encoding.recipe.roles
        if roles.aggregate or roles.absent == "zero" or not cluster.needs_workers(inputs.cells):
            with interpreted() if by is None and _is_slight(inputs, model) else nullcontext():
                answers = [predictor(Rows.concatenate(list(inputs.rows())))]
        else:
            workers = cluster.dask()
            check_visible(workers, scratch)
            if inputs.store:
                check_visible(workers, manifest_address(inputs.store.root, inputs.store.version))
            pieces = inputs.pieces(scratch)
            partitions = sum(rows for _, rows in pieces) * (model.encoding.dim + 2) // 3_000_000 + 1
            answers = group_by_task(
                workers, [piece for piece, _ in pieces], inputs.kinds, partitions, predictor, scratch
            )
        typed = settings.out.lower().endswith((".parquet", ".xlsx", ".json"))
        with step("writing predictions"):
            if by is None:
                write_table(settings.out, _output(inputs, scratch, typed))
            else:
                totals = totals_frame(model, total(_saved_sums(Path(scratch))), by, settings.level, quantiles)
                write_table(settings.out, [totals])
    counts: Counter[Any] = Counter()
    for answer in answers:
        counts.update({key if isinstance(key, str) else tuple(key): count for key, count in json.loads(answer)})
    return {
        "out": settings.out,
        "rows": inputs.query_rows,
        "totals": None if by is None else len(totals),
        "tasks": counts["tasks"],
        "tasks_without_support": counts["unsupported"],
        "support_rows": counts["support"],
        "notes": [*dict.fromkeys(inputs.notes), *_notes(counts, model, bool(settings.support))],
    }


def _is_slight(inputs: QueryFiles, model: Model) -> bool:
    """Whether uncompiled kernels would be done within the time that Numba takes to load."""
    rows = inputs.cells / len(inputs.kinds)
    solves = model.family.outputs * (1 if model.family.is_quadratic() else _NEWTON_STEPS)
    return rows * solves * (model.encoding.dim + 4) ** 2 < _MOST_INTERPRETED


def _notes(counts: Counter[Any], model: Model, supported: bool) -> Iterator[str]:
    if counts["unsupported"] and len(model.known):
        tasks = plural(counts["unsupported"], "task")
        yield f"The prior alone predicts for {tasks} that it does not know and that had no support rows."
    elif counts["unsupported"] and not supported:
        yield "The prior alone predicts: there is no --support, and it was not fitted with --keep-tasks."
    elif counts["unsupported"]:
        yield (
            f"{plural(counts['unsupported'], 'task')} of the query had no support rows, so the prior alone "
            "predicts there."
        )
    if counts["extended"] and not model.encoding.recipe.roles.time:
        tasks = plural(counts["extended"], "kept task")
        yield f"The support rows of {tasks} were added to what the prior knows. Rows that it was fitted on count twice."
    if counts["seen"]:
        yield f"Left out {plural(counts['seen'], 'support row')} whose key the prior has seen already."
    if counts["unused"]:
        yield f"{plural(counts['unused'], 'task')} of the support had no query rows."
    yield from id_notes(np.array(sorted(key[1] for key in counts if key[0] == _UNPAIRED), dtype=object))
    if counts["unlabelled"]:
        yield f"Left out {plural(counts['unlabelled'], 'support row')} with no {model.encoding.recipe.target!r}."
    yield from surprise_notes(
        {key: count for key, count in counts.items() if isinstance(key, tuple) and key[0] != _UNPAIRED}
    )


@dataclass(frozen=True)
class _Predictor:
    model: Model
    level: float
    quantiles: tuple[float, ...]
    explain: bool
    folder: str

    def __call__(self, rows: Rows) -> str:
        """Saves each query row's index and its added columns, and answers with counts."""
        table = rows.group()
        asked = ~table.columns[QUERY_ROW].missing
        labelled = ~table.columns[self.model.encoding.recipe.target].missing
        support, query = table.select_rows(labelled), table.select_rows(asked)
        support = tidied(self.model, support, later_tidier(self.model.encoding.recipe, support))
        fresh = fresh_rows(self.model, support)[0]
        model = self.model.only(table.tasks).observe(fresh)
        if len(query) and TOTAL in query.columns:
            sums = Sums.of(model, *self._asked(query), query.columns[TOTAL].compact())
            keys = np.array(json.dumps(sums.keys.tolist()))
            np.savez(
                f"{self.folder}/sums-{int(query.columns[QUERY_ROW].values.min())}.npz", keys=keys, values=sums.values
            )
        elif len(query):
            spill(self.folder, query.columns[QUERY_ROW].values, pd.DataFrame(self._added(model, query)))
        unknown_tasks = query.tasks[model.known.indices(query.tasks) < 0]
        used = np.isin(support.keys, query.keys)
        counts: dict[Any, int] = {
            "tasks": len(query),
            "unsupported": len(unknown_tasks),
            "unused": int((~used).sum()),
            "support": int(support.sizes[used].sum()),
            "extended": 0 if model.has_key(support) else int((self.model.known.indices(support.tasks) >= 0).sum()),
            "seen": support.rows - fresh.rows,
            "unlabelled": int((~asked & ~labelled).sum()),
        }
        counts |= {(_UNPAIRED, task): 1 for task in (*unknown_tasks[:100], *support.tasks[~used][:100])}
        return json.dumps([*counts.items(), *model.surprises(table.columns).items()])

    def _asked(self, query: Table) -> tuple[Column, dict[str, Column]]:
        columns = {name: query.columns[name] for name in self.model.encoding.kinds}
        return Column("text", owners_of(query.sizes), query.tasks), columns

    def _added(self, model: Model, query: Table) -> dict[str, Floats]:

        tasks, columns = self._asked(query)
        added = output_columns(model, model.predict(tasks, columns), self.level, self.quantiles)
        for name, part in explain_rows(model, tasks, columns).items() if self.explain else ():
            added["part_" + (name if isinstance(name, str) else "_".join(name))] = part.to_numpy()
        return added


def _saved_sums(folder: Path) -> Iterator[Sums]:
    for path in sorted(folder.glob("sums-*.npz")):
        with np.load(path) as saved:
            yield Sums(np.array(json.loads(saved["keys"].item()), dtype=object), saved["values"])


def _output(inputs: QueryFiles, folder: str, typed: bool) -> Iterator[pd.DataFrame]:
    done = 0
    for sheet in (chunk.sheet for chunk in inputs.query_chunks()):
        given = [
            pd.arrays.ArrowExtensionArray(cells.array) if typed else cells.text().to_pandas() for cells in sheet.cells
        ]
        frame = pd.DataFrame(dict(enumerate(given))).set_axis(sheet.names, axis="columns")
        yield pd.concat([frame, spilled(folder, done, done + len(sheet) - 1)], axis="columns")
        done += len(sheet)


def view(result: Predicted) -> View:
    totals = "" if result["totals"] is None else f"{plural(result['totals'], 'total')} of "
    yield (
        f"{result['out']}: {totals}{plural(result['rows'], 'prediction')} for {plural(result['tasks'], 'task')}, "
        f"adapted on {plural(result['support_rows'], 'support row')}."
    )
