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
from lifelong_dask.data.table import Rows
from lifelong_dask.errors import InputError
from lifelong_dask.ingestion.dataset import scratch_folder
from lifelong_dask.ingestion.pieces import spool
from lifelong_dask.ingestion.queries import PLACE, QueryFiles, added_names
from lifelong_dask.model.model import Model
from lifelong_dask.model.novelty import surprise_notes
from lifelong_dask.numerics.arrays import Floats
from lifelong_dask.phrases import plural
from lifelong_dask.readers.reader import reading_options
from lifelong_dask.readers.sheet import cell_text
from lifelong_dask.report.view import View
from lifelong_dask.store import priors
from lifelong_dask.store.files import check_output
from lifelong_dask.store.spreadsheets import write_csv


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
        predictor = _Predictor(model, settings.level, scratch)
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
        predictions = np.lib.format.open_memmap(f"{scratch}/all.npy", "w+", np.float64, (inputs.query_rows, 3))
        for part in map(np.load, Path(scratch).glob("part-*.npy")):
            predictions[part[:, 0].astype(np.int64)] = part[:, 1:]
        write_csv(settings.out, _output(inputs, model, predictions))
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
    if counts["unsupported"] and supported:
        yield (
            f"{plural(counts['unsupported'], 'task')} of the query had no support rows, so the prior alone "
            "predicts there."
        )
    if counts["unused"]:
        yield f"{plural(counts['unused'], 'task')} of the support had no query rows."
    if counts["unlabelled"]:
        yield f"Left out {plural(counts['unlabelled'], 'support row')} with no {model.encoding.recipe.target!r}."
    yield from surprise_notes({key: count for key, count in counts.items() if isinstance(key, tuple)})


@dataclass(frozen=True)
class _Predictor:
    model: Model
    level: float
    folder: str

    def __call__(self, rows: Rows) -> str:
        """Saves [place, score, lower or probability, upper] for the query rows, and answers with counts."""
        model, table = self.model, rows.group()
        asked = ~table.columns[PLACE].missing
        labelled = ~table.columns[model.encoding.recipe.target].missing
        batch = model.encoding.batch(table)
        support, query = batch.select_rows(labelled), batch.select_rows(asked)
        if asked.any():
            places, prediction = table.columns[PLACE].values[asked], model.predict_after(support, query)
            nothing = np.full(len(places), np.nan)
            extra = model.interval(prediction, self.level) or (
                nothing if prediction.probabilities is None else prediction.probabilities[:, 1],
                nothing,
            )
            np.save(
                f"{self.folder}/part-{int(places.min())}.npy",
                np.column_stack([places, model.encoding.decode(prediction.score), *extra]),
            )
        counts: dict[Any, int] = {
            "tasks": int((query.sizes > 0).sum()),
            "unsupported": int(((query.sizes > 0) & (support.sizes == 0)).sum()),
            "unused": int((query.sizes == 0).sum()),
            "support": int(support.sizes[query.sizes > 0].sum()),
            "unlabelled": int((~asked & ~labelled).sum()),
        }
        return json.dumps([*counts.items(), *model.surprises(table.columns).items()])


def _output(inputs: QueryFiles, model: Model, predictions: Floats) -> Iterator[pd.DataFrame]:
    done, classes = 0, model.encoding.recipe.classes
    for sheet in (chunk.sheet for chunk in inputs.query_chunks()):
        values: list[Any] = list(predictions[done : done + len(sheet)].T)
        if classes:
            values[0] = np.where(values[0] > 0, cell_text(classes[1]) or "", cell_text(classes[0]) or "")
        added = added_names(model)
        frame = pd.DataFrame(
            dict(enumerate([*(cells.text().to_pandas() for cells in sheet.cells), *values[: len(added)]]))
        )
        yield frame.set_axis([*sheet.names, *added], axis="columns")
        done += len(sheet)


def view(result: Predicted) -> View:
    yield (
        f"{result['out']}: {plural(result['rows'], 'prediction')} for {plural(result['tasks'], 'task')}, adapted "
        f"on {plural(result['support_rows'], 'support row')}."
    )
