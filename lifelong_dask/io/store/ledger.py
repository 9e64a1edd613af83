"""Which files a store holds, and which of the files at hand are new, changed or known."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.data.workers import IN_TURN, Workers
from lifelong_dask.io.readers.folders import enclosing_partitions
from lifelong_dask.io.readers.formats import format_by_name, table_stem
from lifelong_dask.io.readers.paths import opened, path_of, stamp
from lifelong_dask.io.store.manifest import SourceFile
from lifelong_dask.io.store.tasks import Store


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
    changed: list[Path] = field(default_factory=list)
    kept_out: list[Path] = field(default_factory=list)

    def notes(self) -> Iterator[str]:
        if self.seen:
            yield f"Passed over {plural(len(self.seen), 'file')} whose content is in already: {listing(self.seen, 3)}."
        if self.kept_out:
            yield (
                f"Left out what was forgotten: {listing(self.kept_out, 3)}. To take it in again, name it to "
                "ingest --append."
            )
        stems = Counter(table_stem(Path(source.path)) for source in self.sources.values())
        shared = sorted({stem for stem in map(table_stem, self.fresh.values()) if stems[stem] > 1})
        if self.one_file_a_task and shared:
            yield f"Files of the same name in different folders are one task: {listing(shared, 3)}."
        if len(self.sources) > 1 and any(format_by_name(path) == "matlab" for path in self.fresh.values()):
            yield "Cells with the same number in different MATLAB files are one task."

    def check_unchanged(self, earlier: Mapping[str, tuple[int, ...]]) -> None:
        """`earlier` has the stamps, by path, of the files that were read before this ledger was made."""
        for number, path in self.fresh.items():
            if stamp(path) != earlier.get(str(path), self.sources[number].stamp):
                raise InputError(f"{path} changed while it was being read. Run the command again once it is complete.")

    @staticmethod
    def of(
        store: Store | None,
        files: Sequence[Path],
        one_file_a_task: bool,
        inbox: str | None = None,
        named: Collection[str] = (),
        workers: Workers = IN_TURN,
    ) -> "Ledger":
        """A forgotten file comes in again only if it is among the `named`. The workers must see the files."""
        ledger = Ledger({source.number: source for source in known_files(store, inbox)}, one_file_a_task)
        timed = bool(store and store.schema.roles.time)
        ledger.renamed = store is not None and tuple(ledger.sources.values()) != store.manifest.sources
        by_path = {source.path: source for source in ledger.sources.values() if not source.superseded}
        pairs = [(path.resolve(), by_path.get(str(path.resolve()))) for path in files]
        found = dict(zip(files, workers.map(_examined, pairs), strict=True))
        # Sources whose file now holds something else. Without a time their rows go, unless another file has their
        # content.
        vacated = {
            by_path[now.path].number
            for now in found.values()
            if now.path in by_path and (by_path[now.path].sha256 != now.sha256 or by_path[now.path].reread)
        }
        by_content = {ledger._identity(source): source for source in ledger.sources.values() if not source.reread}
        # A file that is changed back brings its values anew. A copy of an earlier version does not.
        for now in found.values():
            twin = by_content.get(ledger._identity(now))
            if twin and twin.superseded and now.path in by_path and by_path[now.path].number in vacated:
                del by_content[ledger._identity(now)]
        for path, now in found.items():
            if (twin := by_content.get(ledger._identity(now))) is None:
                continue
            if not twin.superseded and (
                twin.path == now.path or twin.number in vacated or not path_of(twin.path).exists()
            ):
                vacated.discard(twin.number)
                ledger.renamed |= twin.path != now.path
                twin = twin.model_copy(update={"path": now.path, "stamp": now.stamp})
                ledger.sources[twin.number] = by_content[ledger._identity(now)] = twin
            if twin.forgotten and now.path in named:
                ledger._add(path, now, twin.number)
            else:
                (ledger.kept_out if twin.forgotten else ledger.seen).append(path)
        numbers = itertools.count(max(ledger.sources, default=-1) + 1)
        for number in vacated:
            if timed:
                ledger.renamed = True
                ledger.sources[number] = ledger.sources[number].model_copy(update={"superseded": True, "reread": False})
            else:
                ledger.replaced.add(number)
                del ledger.sources[number]
        added: set[tuple[str, ...]] = set()
        for path, now in found.items():
            if (identity := ledger._identity(now)) in added:
                ledger.seen.append(path)
            elif identity not in by_content:
                # A changed file gets a new number too, so that under a key its rows are the latest.
                before = by_path.get(now.path)
                lineage = before.first_version if timed and before and before.number in vacated else None
                ledger._add(path, now.model_copy(update={"lineage": lineage}), next(numbers))
                if now.path in by_path:
                    ledger.changed.append(path)
                added.add(identity)
        ledger.sources = dict(sorted(ledger.sources.items()))
        return ledger

    def _add(self, path: Path, source: SourceFile, number: int) -> None:
        self.sources[number] = source.model_copy(update={"number": number})
        self.fresh[number] = path

    def _identity(self, source: SourceFile) -> tuple[str, ...]:
        """Equal files hold the same rows, unless their names or their folders say whose rows they are."""
        path = Path(source.path)
        return source.sha256, table_stem(path) if self.one_file_a_task else "", *enclosing_partitions(path)


def known_files(store: Store | None, inbox: str | None) -> list[SourceFile]:
    """With the paths that they have now, if the inbox has moved."""
    sources = list(store.manifest.sources) if store else []
    before = store and store.manifest.inbox
    if not (before and inbox) or before == inbox or path_of(before).exists():
        return sources
    return [
        source.model_copy(update={"path": f"{inbox}/{Path(source.path).relative_to(before)}"})
        if Path(source.path).is_relative_to(before)
        else source
        for source in sources
    ]


def _examined(pair: tuple[Path, SourceFile | None]) -> SourceFile:
    path, earlier = pair
    try:
        now = stamp(path)
        if earlier and earlier.stamp == now:
            checksum = earlier.sha256
        else:
            with opened(path) as file:
                checksum = hashlib.file_digest(cast(Any, file), "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return SourceFile(number=-1, path=str(path.resolve()), sha256=checksum, stamp=now)
