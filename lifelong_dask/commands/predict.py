"""`lifelong predict`: adapt a saved prior to each task in the support rows, and predict the query rows."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from lifelong_dask.cluster.connection import Cluster, check_visible
from lifelong_dask.cluster.shuffle import group_by_task
from lifelong_dask.commands.options import PredictOptions
from lifelong_dask.data.table import Column, Rows, Table
from lifelong_dask.encoding.spelling import id_notes
from lifelong_dask.errors import InputError
from lifelong_dask.ingestion.dataset import scratch_folder
from lifelong_dask.ingestion.pieces import spool
from lifelong_dask.ingestion.queries import PLACE, QueryFiles, added_names
from lifelong_dask.model.model import Model
from lifelong_dask.model.novelty import surprise_notes
from lifelong_dask.model.parts import explain_rows
from lifelong_dask.numerics.arrays import Floats, owners_of
from lifelong_dask.phrases import plural
from lifelong_dask.readers.reader import reading_options
from lifelong_dask.report.view import View
from lifelong_dask.store import priors
from lifelong_dask.store.files import check_output, write_whole
from lifelong_dask.store.spreadsheets import write_csv, write_parquet

_UNPAIRED = "\0unpaired"


class Predicted(TypedDict):
    out: str
    rows: int
    tasks: int
    tasks_without_support: int
    support_rows: int
    notes: list[str]


def execute(settings: PredictOptions) -> Predicted:
    model = priors.load(settings.prior)
    if "://" in settings.out:
        raise InputError("Predictions are written to a local path.")
    check_output(settings.out, settings.prior, settings.query, settings.support)
    inputs = QueryFiles(model, reading_options(settings, model.form))
    with Cluster(settings) as cluster, scratch_folder(cluster) as scratch:
        predictor = _Predictor(model, settings.level, settings.explain, scratch)
        if not cluster.needs_workers(inputs.cells):
            answers = [predictor(Rows.concatenate(list(inputs.rows())))]
        else:
            workers = cluster.dask()
            check_visible(workers, scratch)
            pieces = list(spool(inputs.rows(), scratch, inputs.kinds))
            partitions = sum(rows for _, rows in pieces) * (model.encoding.dim + 2) // 3_000_000 + 1
            answers = group_by_task(
                workers, [piece for piece, _ in pieces], inputs.kinds, partitions, predictor, scratch
            )
        # On disk, as the predictions come back in the order of the tasks and need not fit in memory.
        names = json.loads(Path(scratch, "names.json").read_text())
        shape = (inputs.query_rows, len(names))
        predictions = np.lib.format.open_memmap(f"{scratch}/all.npy", "w+", np.float64, shape)
        for part in map(np.load, Path(scratch).glob("part-*.npy")):
            predictions[part[:, 0].astype(np.int64)] = part[:, 1:]
        parquet = settings.out.lower().endswith(".parquet")
        (write_parquet if parquet else write_csv)(settings.out, _output(inputs, model, predictions, names, parquet))
    counts: Counter[Any] = Counter()
    for answer in answers:
        counts.update({key if isinstance(key, str) else tuple(key): count for key, count in json.loads(answer)})
    return {
        "out": settings.out,
        "rows": inputs.query_rows,
        "tasks": counts["tasks"],
        "tasks_without_support": counts["unsupported"],
        "support_rows": counts["support"],
        "notes": [*dict.fromkeys(inputs.notes), *_notes(counts, model, bool(settings.support))],
    }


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
    explain: bool
    folder: str

    def __call__(self, rows: Rows) -> str:
        """Saves each query row's place and its added columns, and answers with counts."""
        table = rows.group()
        asked = ~table.columns[PLACE].missing
        labelled = ~table.columns[self.model.encoding.recipe.target].missing
        support, query = table.select_rows(labelled), table.select_rows(asked)
        model = self.model.only(table.tasks).observe(support)
        if len(query):
            places, added = query.columns[PLACE].values, self._added(model, query)
            np.save(f"{self.folder}/part-{int(places.min())}.npy", np.column_stack([places, *added.values()]))
            write_whole(f"{self.folder}/names.json", json.dumps(list(added)).encode())
        unknown_tasks = query.tasks[model.known.places(query.tasks) < 0]
        used = np.isin(support.keys, query.keys)
        counts: dict[Any, int] = {
            "tasks": len(query),
            "unsupported": len(unknown_tasks),
            "unused": int((~used).sum()),
            "support": int(support.sizes[used].sum()),
            "extended": int((self.model.known.places(support.tasks) >= 0).sum()),
            "unlabelled": int((~asked & ~labelled).sum()),
        }
        counts |= {(_UNPAIRED, task): 1 for task in (*unknown_tasks[:100], *support.tasks[~used][:100])}
        return json.dumps([*counts.items(), *model.surprises(table.columns).items()])

    def _added(self, model: Model, query: Table) -> dict[str, Floats]:
        """For classes, the prediction is the label's place."""
        tasks = Column("text", owners_of(query.sizes), query.tasks)
        columns = {name: query.columns[name] for name in model.encoding.kinds}
        prediction = model.predict(tasks, columns)
        values: list[Any]
        if classes := model.encoding.recipe.classes:
            chances = np.empty((0, 0)) if prediction.probabilities is None else prediction.probabilities.T
            values = [prediction.likeliest(), *(chances if len(chances) != 2 else [chances[np.argsort(classes)[1]]])]
        else:
            values = [model.in_users_units(prediction.mean), *(model.interval(prediction, self.level) or ())]
        added = dict(zip(added_names(model), values, strict=True))
        for name, part in explain_rows(model, tasks, columns).items() if self.explain else ():
            added["part_" + (name if isinstance(name, str) else "_".join(name))] = part.to_numpy()
        return added


def _output(
    inputs: QueryFiles, model: Model, predictions: Floats, names: list[str], typed: bool
) -> Iterator[pd.DataFrame]:
    done = 0
    for sheet in (chunk.sheet for chunk in inputs.query_chunks()):
        values: list[Any] = list(predictions[done : done + len(sheet)].T)
        if model.class_names:
            values[0] = np.array(model.class_names)[values[0].astype(np.int64)]
        given = [(cells.array if typed else cells.text()).to_pandas() for cells in sheet.cells]
        yield pd.DataFrame(dict(enumerate([*given, *values]))).set_axis([*sheet.names, *names], axis="columns")
        done += len(sheet)


def view(result: Predicted) -> View:
    yield (
        f"{result['out']}: {plural(result['rows'], 'prediction')} for {plural(result['tasks'], 'task')}, adapted "
        f"on {plural(result['support_rows'], 'support row')}."
    )
