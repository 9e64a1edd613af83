"""Parsing large inputs into files of typed rows, on the workers wherever they can read the input."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from lifelong_dask.core.options import FormatOptions
from lifelong_dask.core.progress import step
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.table import Rows
from lifelong_dask.data.workers import InProcess, Workers
from lifelong_dask.io.cluster.shuffle import Piece
from lifelong_dask.io.cluster.workers import DaskWorkers
from lifelong_dask.io.ingestion.pieces import spool
from lifelong_dask.io.readers.formats import FilePart
from lifelong_dask.io.readers.parsing import Evidence
from lifelong_dask.io.readers.reader import header_names, part_chunks, schema_rows

# Small files go to a worker together, about this much at a time.
_JOB_BYTES = 2**24


class _Job(NamedTuple):
    """Parts by their files' numbers, the folder for their rows, and what their file's first part has shown."""

    parts: Mapping[int, FilePart]
    folder: str
    evidence: Evidence


class _Parsed(NamedTuple):
    pieces: list[tuple[Piece, int]]
    notes: list[str]
    evidence: dict[int, Evidence]


@dataclass(frozen=True)
class Spooler:
    schema: Schema
    options: FormatOptions
    folder: str

    def pieces(self, files: Mapping[int, Path], dask: DaskWorkers, notes: list[str]) -> list[tuple[Piece, int]]:
        """With their numbers of rows. Those of one file are in its order."""
        parts = {number: FilePart.whole(path) for number, path in files.items()}
        workers: Workers = InProcess()
        if _are_readable(list(files.values()), dask):
            parts = {number: replace(part, path=part.path.absolute()) for number, part in parts.items()}
            workers = dask
        names = header_names(self.schema.wanted, self.options)
        # A note counts the rows that were dropped, so those files stay whole.
        cut = workers is dask and not self.options.drop_rows_without_task
        stretches = {number: part.cut(names, self.options) if cut else [part] for number, part in parts.items()}
        folders = (f"{self.folder}/{job}" for job in itertools.count())
        with step("parsing"):
            batches = _batches({number: found[0] for number, found in stretches.items()})
            firsts = workers.map(self._parse, [_Job(batch, next(folders), {}) for batch in batches])
            # A file's start can settle its decimal mark and its date order for the rest.
            shown = {number: evidence for parsed in firsts for number, evidence in parsed.evidence.items()}
            jobs = [
                _Job({number: part}, next(folders), shown[number])
                for number, found in stretches.items()
                for part in found[1:]
            ]
            everything = [*firsts, *workers.map(self._parse, jobs)]
        notes += [note for parsed in everything for note in parsed.notes]
        return [piece for parsed in everything for piece in parsed.pieces]

    def _parse(self, job: _Job) -> _Parsed:
        notes: list[str] = []
        evidence = {number: {kind: set(shown) for kind, shown in job.evidence.items()} for number in job.parts}

        def rows() -> Iterator[Rows]:
            for number, part in job.parts.items():
                for chunk in part_chunks(part, self.schema.wanted, self.options, notes, number, evidence[number]):
                    yield schema_rows(chunk, self.schema, notes)

        return _Parsed(list(spool(rows(), job.folder, self.schema.kinds)), notes, evidence)


def _batches(parts: Mapping[int, FilePart]) -> list[dict[int, FilePart]]:
    batches: list[dict[int, FilePart]] = []
    held = _JOB_BYTES
    for number, part in parts.items():
        if held >= _JOB_BYTES:
            batches.append({})
            held = 0
        batches[-1][number] = part
        held += part.path.stat().st_size
    return batches


def _are_readable(files: Sequence[Path], dask: DaskWorkers) -> bool:
    """Whether every worker has these very files at the same paths."""
    paths = [str(path.absolute()) for path in files]
    here = _sizes_and_times(paths)
    return all(there == here for there in dask.client.run(_sizes_and_times, paths, on_error="return").values())


def _sizes_and_times(paths: Sequence[str]) -> list[list[int]]:
    return [[status.st_size, status.st_mtime_ns] for status in (Path(path).stat() for path in paths)]
