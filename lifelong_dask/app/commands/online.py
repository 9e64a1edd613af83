"""`lifelong online`: feed a file or standard input to the perceptron."""

import csv
import io
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from lifelong_dask.app.commands.options import OnlineOptions
from lifelong_dask.app.report.view import View
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.phrases import number, plural
from lifelong_dask.core.records.base import ColumnKind
from lifelong_dask.data.encoding.novelty import surprise_notes
from lifelong_dask.data.families.binary import Binary
from lifelong_dask.data.table import Column, plain_name
from lifelong_dask.evaluate.bounds.online import OnlineLearner, OnlineSummary
from lifelong_dask.io.readers.delimited import stream_sheets
from lifelong_dask.io.readers.parsing import infer_kind
from lifelong_dask.io.readers.reader import Chunk, file_chunks, reading_options, table_files
from lifelong_dask.io.readers.sheet import cell_text
from lifelong_dask.io.store import priors
from lifelong_dask.io.store.files import check_output, replacing
from lifelong_dask.io.store.spreadsheets import defused
from lifelong_dask.predict.model import Model

_POSITIVE = ("1", "+1", "1.0", "true", "yes", "y")
_NEGATIVE = ("0", "-1", "0.0", "-1.0", "false", "no", "n")


class Streamed(OnlineSummary):
    notes: list[str]


def execute(settings: OnlineOptions) -> Streamed:
    model = priors.load(settings.prior) if settings.prior else None
    _check(settings, model)
    settings = reading_options(settings, model.form) if model else settings
    target = model.encoding.target.name if model else settings.target or ""
    kinds: dict[str, ColumnKind] | None = model.encoding.kinds if model else None
    learner = OnlineLearner(model, settings.from_zero)
    labels = _Labels(model, settings.positive)
    notes: list[str] = []
    unfamiliar: Counter[Any] = Counter()
    unlabelled = 0
    with _log(settings.out) if settings.out else nullcontext() as log:
        for chunk in _chunks(settings, [target, *(kinds or settings.features or ())], notes):
            if kinds is None:
                kinds = _infer(chunk, target, settings)
            features, y = chunk.columns(kinds), labels.of(chunk, target)
            known, first = ~np.isnan(y), learner.rows + 1
            predictions = learner.feed({name: column.take(known) for name, column in features.items()}, y[known])
            unlabelled += int((~known).sum())
            unfamiliar.update(model.surprises(features) if model else {})
            if log:
                for step, (guess, truth) in enumerate(zip(predictions, y[known], strict=True), first):
                    log([step, labels.name(guess), labels.name(truth), int(guess != truth)])
        if not learner.rows:
            raise InputError("The stream has no labelled rows.")
    if unlabelled:
        notes.append(f"Left out {plural(unlabelled, 'row')} with no {target!r}.")
    return {**learner.summary(), "notes": [*notes, *surprise_notes(unfamiliar)]}


def _check(settings: OnlineOptions, model: Model | None) -> None:
    if model is None and not settings.target:
        raise InputError("Name the label with --target COL, or give a --prior.")
    if model and not isinstance(model.family, Binary):
        raise InputError(f"The perceptron classifies, but {settings.prior} is no prior for two classes.")
    if model and (
        settings.features
        or settings.positive
        or plain_name(settings.target or "") not in ("", plain_name(model.encoding.target.name))
    ):
        raise InputError("A prior fixes the target, its labels and the features. Leave out those options.")
    if settings.out not in (None, "-"):
        check_output(settings.out or "", settings.stream, settings.prior)


@contextmanager
def _log(out: str) -> Iterator[Callable[[list[Any]], None]]:
    with ExitStack() as stack:
        file = sys.stdout
        if out != "-":
            draft = stack.enter_context(replacing(out))
            file = stack.enter_context(draft.open("w", encoding="utf-8", newline=""))
        writer = csv.writer(file, lineterminator="\n")

        def log(row: list[Any]) -> None:
            writer.writerow(row)
            file.flush()

        log(["row", "prediction", "label", "mistake"])
        yield log


def _chunks(settings: OnlineOptions, wanted: list[str], notes: list[str]) -> Iterator[Chunk]:
    if settings.stream == "-":
        lines = io.TextIOWrapper(sys.stdin.buffer, settings.encoding or "utf-8-sig", newline="")
        evidence: dict[str, set[str]] = {}
        return (Chunk(sheet, settings, evidence=evidence) for sheet in stream_sheets(lines, settings))
    paths = table_files([settings.stream], notes)
    return (chunk for path in paths for chunk in file_chunks(path, wanted, settings, notes))


def _infer(chunk: Chunk, target: str, settings: OnlineOptions) -> dict[str, ColumnKind]:
    names = settings.features or [name for name in chunk.sheet.names if plain_name(name) != plain_name(target)]
    if plain_name(target) in map(plain_name, names):
        raise InputError(f"The column {target!r} is the label, so it cannot be a feature.")
    categorical = set(map(plain_name, settings.categorical))
    return {
        name: "text" if plain_name(name) in categorical else infer_kind([chunk.reading(name).tally()]) for name in names
    }


class _Labels:
    """Labels as ±1. A stream does not show both in advance, so without a prior their meaning must be plain or given."""

    def __init__(self, model: Model | None, positive: str | None) -> None:
        self._model, self._positive = model, positive
        classes = model.encoding.recipe.classes if model else None
        self._names = {sign: cell_text(label) or "" for sign, label in zip((-1.0, 1.0), classes or (), strict=False)}

    def name(self, sign: float) -> str:
        return defused(self._names.get(sign) or ("positive" if sign > 0 else "negative"))

    def of(self, chunk: Chunk, target: str) -> Floats:
        where = partial(chunk.sheet.where, target)
        if self._model:
            columns = chunk.columns({target: self._model.encoding.target.kind})
            columns = self._model.encoding.checked(columns, chunk.sheet.where)
            return np.where(columns[target].missing, np.nan, self._model.encoding.labels(columns))
        column: Column = chunk.reading(target).labels().compact()
        firsts = sorted((int(np.argmax(column.values == code)), code) for code in range(len(column.labels[:3])))
        signs = np.full(len(column.labels) + 1, np.nan)
        for row, code in firsts:
            label = column.labels[code]
            if self._positive is None and label.lower() not in (*_POSITIVE, *_NEGATIVE):
                raise InputError(
                    f"{where(row)}: cannot tell whether {label!r} is the positive label. Name that with --positive."
                )
            signs[code] = 1.0 if label.lower() in ([self._positive.lower()] if self._positive else _POSITIVE) else -1.0
            if (earlier := self._names.setdefault(signs[code], label)) != label:
                raise InputError(
                    f"{where(row)}: {label!r} and {earlier!r} would be the same class. There must be two "
                    "labels, one of them the positive."
                )
        return signs[column.values]


def view(result: Streamed) -> View:
    yield (
        f"{plural(result['mistakes'], 'mistake')} in {plural(result['rows'], 'row')}, starting from "
        f"{'the prior' if result['start'] == 'prior' else 'zero'}."
    )
    if result["separable"]:
        yield (
            f"The rows are separable with margin {number(result['margin'], 3)} within radius "
            f"{number(result['radius'], 3)}, so in any order there are at most {number(result['mistake_bound'])} "
            "mistakes."
        )
    else:
        yield (
            "No mistake bound: the rows "
            f"{'are too many to test' if result['separable'] is None else 'are not separable'}."
        )
