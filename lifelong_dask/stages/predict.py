"""Adapting a saved prior to each task in the support rows, and predicting the query rows."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from lifelong_dask.cluster.connection import Cluster, check_visible
from lifelong_dask.cluster.shuffle import Kinds, group_by_task
from lifelong_dask.core.arrays import Floats
from lifelong_dask.core.table import Column
from lifelong_dask.datasets.formats import estimated_cells
from lifelong_dask.datasets.reader import Chunk, Rows, file_chunks, table_files
from lifelong_dask.datasets.sheet import cell_text
from lifelong_dask.errors import InputError
from lifelong_dask.phrases import listing, plural
from lifelong_dask.selection.model import Model
from lifelong_dask.selection.notes import unfamiliar_notes
from lifelong_dask.settings import PredictSettings
from lifelong_dask.stages.dataset import scratch_folder
from lifelong_dask.stages.pieces import spool
from lifelong_dask.store import priors
from lifelong_dask.store.blocks import read_block
from lifelong_dask.store.files import check_output
from lifelong_dask.store.spreadsheets import write_csv
from lifelong_dask.store.tasks import Store

# Support and query rows travel together. This column holds a query row's place, and NaN for a support row.
_PLACE = "\0place"


def predict(settings: PredictSettings) -> dict[str, Any]:
    model = priors.load(settings.prior)
    if "://" in settings.out:
        raise InputError("Predictions are written to a local path.")
    check_output(settings.out, settings.prior, settings.query, settings.support)
    inputs = _Inputs(model, settings.after(model.missing, model.categorical))
    with Cluster(settings) as cluster, scratch_folder(cluster) as scratch:
        predictor = _Predictor(model, settings.level, scratch)
        if cluster.fits_in_memory(inputs.cells) and not cluster.requested:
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
    yield from unfamiliar_notes({key: count for key, count in counts.items() if isinstance(key, tuple)})


class _Inputs:
    """The support and query files as one stream of typed rows."""

    def __init__(self, model: Model, settings: PredictSettings) -> None:
        self._model, self._settings, self.notes = model, settings, list[str]()
        self._task, self._target = settings.task or model.task_column, model.encoding.target
        self._features: Kinds = {feature.name: feature.kind for feature in model.encoding.features}
        self.kinds: Kinds = self._features | {self._target.name: self._target.kind, _PLACE: "number"}
        if Path(settings.query).is_dir():
            raise InputError(f"{settings.query} is a folder; the query must be one file.")
        (self._query,) = table_files([settings.query], self.notes)
        self._store = Store.latest(settings.support) if settings.support else None
        self._files = table_files([settings.support], self.notes) if settings.support and not self._store else []
        self.cells = sum(map(estimated_cells, [self._query, *self._files])) + (self._store.cells if self._store else 0)
        self.query_rows = 0

    def _chunks(self, path: Path) -> Iterator[Chunk]:
        return file_chunks(path, [self._task, *self.kinds], self._settings, self.notes)

    def query_chunks(self) -> Iterator[Chunk]:
        return self._chunks(self._query)

    def _task_of(self, chunk: Chunk) -> str | None:
        return self._task if self._settings.task or chunk.sheet.find(self._task) is not None else None

    def rows(self) -> Iterator[Rows]:
        """A file without the task column is about one task, so the other file may name no more than one."""
        anonymous, names = False, set[str]()
        for rows in itertools.chain(self._support(), self._queries()):
            if len(rows) and rows.tasks[0].as_py() == "":
                anonymous = True
            elif len(names) < 2:
                names.update(pc.unique(rows.tasks)[:2].to_pylist())
            if anonymous and len(names) > 1:
                raise InputError(
                    f"One file has no column {self._task!r}, but the other has several tasks "
                    f"({listing(sorted(names), 2)}). "
                    "Add the column, or name it with --task."
                )
            yield replace(rows, tasks=pc.utf8_slice_codeunits(rows.tasks, 0, 0)) if self._one_task else rows
        if anonymous and not names:
            self.notes.append(
                f"There is no column {self._task!r}, so all rows count as one task. --task names another column."
            )
        if not self.query_rows:
            raise InputError(f"{self._query} has a header but no rows.")

    @cached_property
    def _one_task(self) -> bool:
        lacking = [self._task_of(next(self._chunks(path))) is None for path in (self._query, *self._files[:1])]
        return lacking[0] or (len(self._files) == 1 and lacking[1] and not Path(self._settings.support or "").is_dir())

    def _support(self) -> Iterator[Rows]:
        kinds = self._features | {self._target.name: self._target.kind}
        if store := self._store:
            if unfit := [name for name, kind in kinds.items() if store.schema.kinds.get(name) != kind]:
                raise InputError(
                    f"The store {store.root} lacks the prior's columns {listing(unfit)}, or has other types for them."
                )
            for block in store.blocks:
                rows = Rows.of_table(read_block(block, store.root, store.schema))
                self._model.check_labels(rows.columns[self._target.name], lambda _: store.root)
                yield _placed(replace(rows, columns={name: rows.columns[name] for name in kinds}), np.nan)
        for path in self._files:
            for chunk in self._chunks(path):
                # In a folder, a file without the task column is the task of its name.
                rows = chunk.rows(
                    self._task_of(chunk), kinds, None if Path(self._settings.support or "").is_dir() else ""
                )
                self._model.check_labels(rows.columns[self._target.name], partial(chunk.sheet.where, self._target.name))
                yield _placed(rows, np.nan)

    def _queries(self) -> Iterator[Rows]:
        for chunk in self.query_chunks():
            if taken := [name for name in _added_names(self._model) if name in chunk.sheet.names]:
                raise InputError(f"{self._query} has a column {taken[0]!r} already, which the output adds. Rename it.")
            rows = chunk.rows(self._task_of(chunk), self._features, "")
            blank = (
                np.full(len(rows), -1, dtype=np.int32) if self._target.kind == "text" else np.full(len(rows), np.nan)
            )
            rows.columns[self._target.name] = Column(self._target.kind, blank)
            yield _placed(rows, self.query_rows + np.arange(len(rows)))
            self.query_rows += len(rows)


def _placed(rows: Rows, places: Any) -> Rows:
    return replace(rows, columns=rows.columns | {_PLACE: Column("number", np.zeros(len(rows)) + places)})


@dataclass(frozen=True)
class _Predictor:
    model: Model
    level: float
    folder: str

    def __call__(self, rows: Rows) -> str:
        """Saves [place, score, lower or probability, upper] for the query rows, and answers with counts."""
        model, table = self.model, rows.group()
        asked = ~table.columns[_PLACE].missing
        labelled = ~table.columns[model.encoding.recipe.target].missing
        block = model.encoding.block(table)
        support, query = block.select_rows(labelled), block.select_rows(asked)
        if asked.any():
            places, prediction = table.columns[_PLACE].values[asked], model.predict(support, query)
            nothing = np.full(len(places), np.nan)
            extra = model.interval(prediction, self.level) or (
                nothing if prediction.probability is None else prediction.probability,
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
        return json.dumps([*counts.items(), *model.unfamiliar(table.columns).items()])


def _added_names(model: Model) -> tuple[str, ...]:
    if not model.has_uncertainty:
        return ("prediction",)
    return ("prediction", "probability") if model.classification else ("prediction", "lower", "upper")


def _output(inputs: _Inputs, model: Model, predictions: Floats) -> Iterator[pd.DataFrame]:
    done, classes = 0, model.encoding.recipe.classes
    for sheet in (chunk.sheet for chunk in inputs.query_chunks()):
        values: list[Any] = list(predictions[done : done + len(sheet)].T)
        if classes:
            values[0] = np.where(values[0] > 0, cell_text(classes[1]) or "", cell_text(classes[0]) or "")
        added = _added_names(model)
        frame = pd.DataFrame(
            dict(enumerate([*(cells.text().to_pandas() for cells in sheet.cells), *values[: len(added)]]))
        )
        yield frame.set_axis([*sheet.names, *added], axis="columns")
        done += len(sheet)
