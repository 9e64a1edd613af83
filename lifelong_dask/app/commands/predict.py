"""`lifelong predict`: adapt a saved prior to each task in the support rows, and predict the query rows."""

import io
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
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
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.encoding.spelling import id_notes
from lifelong_dask.data.panel.reading import later_tidier
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Column, Rows, Table
from lifelong_dask.data.workers import InProcess, Workers
from lifelong_dask.io.cluster.connection import Cluster, check_visible, readers_of
from lifelong_dask.io.cluster.outputs import Sink, check_table_output, is_folder, table_output
from lifelong_dask.io.cluster.shuffle import Piece, group_by_task
from lifelong_dask.io.cluster.spill import Spilled, name_after, spill
from lifelong_dask.io.ingestion.spooling import Part
from lifelong_dask.io.readers.reader import reading_options
from lifelong_dask.io.store import priors
from lifelong_dask.io.store.files import content_of, names_in, write_whole
from lifelong_dask.io.store.spreadsheets import write_table
from lifelong_dask.io.store.tasks import manifest_address
from lifelong_dask.predict.arrivals import fresh_rows, tidied
from lifelong_dask.predict.explain.parts import explain_rows
from lifelong_dask.predict.model import Model
from lifelong_dask.predict.outputs import output_columns, output_names
from lifelong_dask.predict.totals import Sums, totals_frame

_UNPAIRED = "\0unpaired"
_MOST_INTERPRETED = 200_000
_NEWTON_STEPS = 10
_CELLS_A_PARTITION = 3_000_000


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
    check_table_output(settings.out, settings.prior, settings.query, settings.support)
    quantiles = tuple(dict.fromkeys(settings.quantiles))
    by = None if settings.total_by is None else tuple(dict.fromkeys(settings.total_by))
    if by is not None and settings.explain:
        raise InputError("--explain splits single predictions, so it does not go with --total-by.")
    inputs = QueryFiles(model, reading_options(settings, model.form), output_names(model, quantiles), by)
    with Cluster(settings) as cluster:
        here = not cluster.needs_workers(inputs.cells)
        scratch, readers = cluster.scratch(shared=not here), InProcess() if here else readers_of(inputs.files, cluster)
        predictor = _Predictor(model, settings.level, quantiles, settings.explain, scratch)
        if here:
            with interpreted() if by is None and _is_slight(inputs, model) else nullcontext():
                answers = [predictor(Rows.concatenate(list(inputs.rows())))]
        else:
            answers = _on_workers(predictor, inputs, cluster, readers)
        counts: Counter[Any] = Counter()
        for answer in answers:
            counts.update({key if isinstance(key, str) else tuple(key): count for key, count in json.loads(answer)})
        if not counts["rows"]:
            raise InputError(f"{settings.query} has a header but no rows.")
        with step("writing predictions"):
            if by is None:
                _write(settings.out, inputs, Spilled(scratch), cluster, readers)
            else:
                totals = totals_frame(model, total(_saved_sums(scratch)), by, settings.level, quantiles)
                with table_output(settings.out, cluster, InProcess()) as sink:
                    sink.put(totals, np.arange(len(totals)))
    return {
        "out": settings.out,
        "rows": counts["rows"],
        "totals": None if by is None else len(totals),
        "tasks": counts["tasks"],
        "tasks_without_support": counts["unsupported"],
        "support_rows": counts["support"],
        "notes": [*dict.fromkeys(inputs.notes), *_notes(counts, model, bool(settings.support))],
    }


def _on_workers(predictor: "_Predictor", inputs: QueryFiles, cluster: Cluster, readers: Workers) -> list[str]:
    check_visible(workers := cluster.dask(), predictor.folder)
    if inputs.store:
        check_visible(workers, manifest_address(inputs.store.root, inputs.store.version))
    pieces = inputs.pieces(predictor.folder, readers)
    if not pieces:
        return []
    reads, recipe = [piece for piece, _ in pieces], predictor.model.encoding.recipe
    if recipe.roles.aggregate or recipe.roles.absent == "zero":
        # Which periods are whole, and which are empty, is decided on all rows together.
        predictor = replace(predictor, support=workers.sum(_support_summary, reads, recipe))
    partitions = sum(rows for _, rows in pieces) * (predictor.model.encoding.dim + 2) // _CELLS_A_PARTITION + 1
    return group_by_task(workers, reads, inputs.kinds, partitions, predictor, name_after(predictor.folder))


def _support_summary(piece: Piece, recipe: Recipe) -> Summary:
    rows, names = piece(), (recipe.target, recipe.roles.time or "")
    return Summary.of(replace(rows, columns={name: rows.columns[name] for name in names}).group(), recipe.target)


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
    # Of all support rows, if this gets only some of the tasks and must know of the others.
    support: Summary | None = None

    def __call__(self, rows: Rows) -> str:
        """Saves each query row's index and its added columns, and answers with counts."""
        table = rows.group()
        asked = ~table.columns[QUERY_ROW].missing
        labelled = ~table.columns[self.model.encoding.recipe.target].missing
        support, query = table.select_rows(labelled), table.select_rows(asked)
        support = tidied(self.model, support, later_tidier(self.model.encoding.recipe, self.support or support))
        fresh = fresh_rows(self.model, support)[0]
        model = self.model.only(table.tasks).observe(fresh)
        if len(query) and TOTAL in query.columns:
            sums = Sums.of(model, *self._asked(query), query.columns[TOTAL].compact())
            keys = np.array(json.dumps(sums.keys.tolist()))
            np.savez(packed := io.BytesIO(), keys=keys, values=sums.values)
            write_whole(f"{self.folder}/sums-{int(query.columns[QUERY_ROW].values.min())}.npz", packed.getvalue())
        elif len(query):
            spill(self.folder, query.columns[QUERY_ROW].values, pd.DataFrame(self._added(model, query)))
        unknown_tasks = query.tasks[model.known.indices(query.tasks) < 0]
        used = np.isin(support.keys, query.keys)
        counts: dict[Any, int] = {
            "rows": query.rows,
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


def _saved_sums(folder: str) -> Iterator[Sums]:
    for name in (name for name in names_in(folder) if name.startswith("sums-")):
        with np.load(io.BytesIO(content_of(f"{folder}/{name}") or b"")) as saved:
            yield Sums(np.array(json.loads(saved["keys"].item()), dtype=object), saved["values"])


def _write(out: str, inputs: QueryFiles, added: Spilled, cluster: Cluster, readers: Workers) -> None:
    """A folder is written by whoever reads the query."""
    if is_folder(out):
        with table_output(out, cluster, readers) as sink:
            readers.map(_put_part, inputs.parts, inputs, added, sink)
        return
    typed = out.lower().endswith((".parquet", ".xlsx", ".json"))
    write_table(out, (frame for part in inputs.parts for _, frame in _joined(part, inputs, added, typed)))


def _put_part(part: Part, inputs: QueryFiles, added: Spilled, sink: Sink) -> None:
    for place, frame in _joined(part, inputs, added, typed=True):
        sink.put(frame, [place])


def _joined(part: Part, inputs: QueryFiles, added: Spilled, typed: bool) -> Iterator[tuple[int, pd.DataFrame]]:
    for place, sheet in ((place, chunk.sheet) for place, chunk in inputs.query_chunks(part) if len(chunk.sheet)):
        given = [
            pd.arrays.ArrowExtensionArray(cells.array) if typed else cells.text().to_pandas() for cells in sheet.cells
        ]
        frame = pd.DataFrame(dict(enumerate(given))).set_axis(sheet.names, axis="columns")
        yield place, pd.concat([frame, added.between(place, place + len(sheet))], axis="columns")


def view(result: Predicted) -> View:
    totals = "" if result["totals"] is None else f"{plural(result['totals'], 'total')} of "
    yield (
        f"{result['out']}: {totals}{plural(result['rows'], 'prediction')} for {plural(result['tasks'], 'task')}, "
        f"adapted on {plural(result['support_rows'], 'support row')}."
    )
