"""Which files a store holds, and which of the files at hand are new, changed or known."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lifelong_dask.errors import InputError
from lifelong_dask.phrases import listing, plural
from lifelong_dask.readers.formats import format_by_name, table_stem
from lifelong_dask.store.manifest import SourceFile
from lifelong_dask.store.tasks import Store


def stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass
class Ledger:
    """The files that a store holds, as it will be after a commit."""

    sources: dict[int, SourceFile]
    one_file_a_task: bool
    # The files to read, by the number that their rows get, and the numbers whose earlier rows go.
    fresh: dict[int, Path] = field(default_factory=dict)
    replaced: set[int] = field(default_factory=set)
    seen: list[Path] = field(default_factory=list)
    renamed: bool = False

    def __post_init__(self) -> None:
        self._next_number = max(self.sources, default=-1) + 1

    def notes(self) -> Iterator[str]:
        if self.seen:
            yield f"Passed over {plural(len(self.seen), 'file')} whose content is in already: {listing(self.seen, 3)}."
        stems = Counter(table_stem(Path(source.path)) for source in self.sources.values())
        shared = sorted({stem for stem in map(table_stem, self.fresh.values()) if stems[stem] > 1})
        if self.one_file_a_task and shared:
            yield f"Files of the same name in different folders are one task: {listing(shared, 3)}."
        if len(self.sources) > 1 and any(format_by_name(path) == "matlab" for path in self.fresh.values()):
            yield "Cells with the same number in different MATLAB files are one task."

    @staticmethod
    def of(store: Store | None, files: Sequence[Path], one_file_a_task: bool) -> "Ledger":
        ledger = Ledger({s.number: s for s in store.manifest.sources} if store else {}, one_file_a_task)
        by_path = {source.path: source for source in ledger.sources.values()}
        by_content = {ledger._identity(source): source for source in ledger.sources.values()}
        # Changed files first: what they held before may have moved on to a new name.
        for path in sorted(files, key=lambda path: str(path.resolve()) not in by_path):
            ledger._enter(path, by_path.get(str(path.resolve())), by_content)
        return ledger

    def _identity(self, source: SourceFile) -> tuple[str, str]:
        return source.sha256, table_stem(Path(source.path)) if self.one_file_a_task else ""

    def _enter(self, path: Path, earlier: SourceFile | None, by_content: dict[tuple[str, str], SourceFile]) -> None:
        try:
            now = stamp(path)
            if earlier and earlier.stamp == now:
                self.seen.append(path)
                return
            with path.open("rb") as file:
                checksum = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        number = earlier.number if earlier else self._next_number
        source = SourceFile(number=number, path=str(path.resolve()), sha256=checksum, stamp=now)
        twin = by_content.get(self._identity(source))
        moved = twin is not None and not Path(twin.path).exists()
        if twin and (earlier is None or twin is earlier):
            self.seen.append(path)
            self.renamed |= moved
            if twin is earlier or moved:
                self.sources[twin.number] = source.model_copy(update={"number": twin.number})
            return
        if twin and moved:
            # It was moved over this file, so its rows come in again under this file's number.
            self.replaced.add(self.sources.pop(twin.number).number)
        self._next_number += earlier is None
        if earlier:
            self.replaced.add(number)
            by_content.pop(self._identity(earlier), None)
        self.sources[number] = by_content[self._identity(source)] = source
        self.fresh[number] = path
