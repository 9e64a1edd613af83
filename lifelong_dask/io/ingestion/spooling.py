"""Parsing large inputs into files of typed rows, on the workers wherever they can read the input."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from lifelong_dask.core.options import FormatOptions
from lifelong_dask.core.progress import step
from lifelong_dask.data.table import Rows
from lifelong_dask.data.workers import InProcess, Workers
from lifelong_dask.io.cluster.shuffle import Kinds, Piece
from lifelong_dask.io.ingestion.pieces import spool
from lifelong_dask.io.readers.folders import anchored
from lifelong_dask.io.readers.formats import FilePart
from lifelong_dask.io.readers.parsing import Evidence
from lifelong_dask.io.readers.reader import Chunk, header_names, part_chunks

# A worker parses about this much at a time: several small files, or a stretch of a long one.
_JOB_BYTES = 2**24
# A row's place is the number of its part times this, plus its index there.
PART_ROWS = 2**32


class Part(NamedTuple):
    file: FilePart
    source: int
    # Among all parts, in the order of their rows.
    number: int
    # What its file's first part has shown.
    evidence: Evidence


class _Parsed(NamedTuple):
    pieces: list[tuple[Piece, int]]
    notes: list[str]
    evidence: dict[int, Evidence]


@dataclass(frozen=True)
class Spooler:
    wanted: Sequence[str]
    kinds: Kinds
    options: FormatOptions
    folder: str
    # From a chunk, the place of its first row, and a list for notes.
    rows_of: Callable[[Chunk, int, list[str]], Rows]

    def parts(self, files: Mapping[int, Path], workers: Workers) -> list[Part]:
        wholes = [FilePart.whole(path) for path in files.values()]
        # A note counts the rows that were dropped, so those files stay whole.
        if isinstance(workers, InProcess) or self.options.drop_rows_without_task:
            cuts = [[whole] for whole in wholes]
        else:
            wholes = [replace(whole, path=anchored(whole.path)) for whole in wholes]
            cuts = workers.map(FilePart.cut, wholes, header_names(self.wanted, self.options), self.options, _JOB_BYTES)
        pairs = [(part, source) for source, parts in zip(files, cuts, strict=True) for part in parts]
        return [Part(part, source, number, {}) for number, (part, source) in enumerate(pairs)]

    def pieces(self, parts: Sequence[Part], workers: Workers, notes: list[str]) -> list[tuple[Piece, int]]:
        """With their numbers of rows. Those of one file are in its order."""
        firsts = {part.source: part for part in reversed(parts)}
        with step("parsing"):
            parsed = workers.map(self._parse, _batches(list(firsts.values())[::-1]))
            # A file's start can settle its decimal mark and its date order for the rest.
            shown = {source: evidence for each in parsed for source, evidence in each.evidence.items()}
            rest = [[part._replace(evidence=shown[part.source])] for part in parts if part is not firsts[part.source]]
            parsed += workers.map(self._parse, rest)
        notes += [note for each in parsed for note in each.notes]
        return [piece for each in parsed for piece in each.pieces]

    def _parse(self, parts: Sequence[Part]) -> _Parsed:
        notes: list[str] = []
        evidence = {part.source: {kind: set(shown) for kind, shown in part.evidence.items()} for part in parts}

        def rows() -> Iterator[Rows]:
            for part in parts:
                place = part.number * PART_ROWS
                for chunk in part_chunks(
                    part.file, self.wanted, self.options, notes, part.source, evidence[part.source]
                ):
                    yield self.rows_of(chunk, place, notes)
                    place += len(chunk.sheet)

        return _Parsed(list(spool(rows(), f"{self.folder}/{parts[0].number}", self.kinds)), notes, evidence)


def _batches(parts: Sequence[Part]) -> list[list[Part]]:
    batches: list[list[Part]] = []
    held = _JOB_BYTES
    for part in parts:
        if held >= _JOB_BYTES:
            batches.append([])
            held = 0
        batches[-1].append(part)
        held += part.file.path.stat().st_size
    return batches
