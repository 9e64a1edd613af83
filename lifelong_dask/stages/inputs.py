"""What a SOURCE names: a catalogue entry, a store, or table files."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lifelong_dask.core.schema import Schema
from lifelong_dask.core.table import plain_name
from lifelong_dask.datasets.catalogue import CATALOGUE
from lifelong_dask.datasets.formats import format_by_name, table_stem
from lifelong_dask.datasets.reader import table_files, with_defaults
from lifelong_dask.errors import InputError, unknown
from lifelong_dask.phrases import listing, plural
from lifelong_dask.settings import ColumnOptions, FormatOptions
from lifelong_dask.store.files import absolute, names_in
from lifelong_dask.store.tasks import SourceFile, Store


@dataclass(frozen=True)
class Inputs:
    name: str
    options: ColumnOptions
    files: Sequence[Path] = ()
    store: Store | None = None
    catalogue: str | None = None
    notes: list[str] = field(default_factory=list)
    # If it is decided already.
    schema: Schema | None = None


def locate(locations: Sequence[str], options: ColumnOptions, into: Store | None = None) -> Inputs:
    """Fetches what must be fetched. A catalogue name wins over a file of that name, which is `./name`."""
    first = locations[0]
    special = [location for location in locations if location in CATALOGUE or _is_store(location)]
    if special and len(locations) > 1:
        raise InputError(f"{special[0]} is a whole data set, so it cannot go with other sources.")
    if first in CATALOGUE:
        entry = CATALOGUE[first]
        check_roles(options, entry.task, entry.target, first)
        roles = {"task": entry.task, "target": entry.target, "features": options.features or entry.features}
        return Inputs(first, options.model_copy(update=roles), [entry.fetch()], catalogue=first)
    if special:
        store = Store.open(first)
        if given := [name for name in FormatOptions.model_fields if getattr(options, name)]:
            raise InputError(
                f"--{given[0].replace('_', '-')} is about reading files, but {first} is a store. Give it to ingest."
            )
        check_roles(options, store.schema.task, store.schema.target, first)
        return Inputs(store.schema.name, options, store=store, catalogue=store.schema.catalogue)
    if len(locations) == 1 and first.isidentifier() and not Path(first).exists():
        raise InputError(f"{unknown('data set', first, CATALOGUE)} There is no file or folder of that name either.")
    notes: list[str] = []
    files = table_files(locations, notes)
    name = Path(first).resolve().name if Path(first).is_dir() else table_stem(Path(first))
    several = len(files) > 1 or Path(first).is_dir()
    return Inputs(name, file_options(options, files, several, into), files, notes=notes)


def file_options(options: ColumnOptions, files: Sequence[Path], several: bool, into: Store | None) -> ColumnOptions:
    """Rows that join a store have its columns."""
    if into is None:
        return with_defaults(options, files, several)
    schema = into.schema
    check_roles(options, schema.task, schema.target, into.root)
    for name, kind in schema.kinds.items():
        if kind != "text" and plain_name(name) in map(plain_name, options.categorical):
            raise InputError(f"{into.root} holds {name!r} as {kind}s. To make it categorical, ingest all files anew.")
    for name in options.features or ():
        if plain_name(name) not in map(plain_name, schema.features):
            raise InputError(f"{into.root} has the features {listing(schema.features)}, and not {name!r}.")
    return options.model_copy(update={"task": schema.task, "target": schema.target}).after(
        schema.missing, schema.categorical
    )


def continued(schema: Schema, options: ColumnOptions) -> Schema:
    """A store's schema under the options of a later write."""
    return schema.model_copy(update={"kind": options.kind or schema.kind, "missing": options.missing})


def check_roles(options: ColumnOptions, task: str | None, target: str, source: str) -> None:
    for role, given, own in (("task", options.task, task), ("target", options.target, target)):
        if given is not None and plain_name(given) != plain_name(own or ""):
            has = "one task a file" if own is None else f"the {role} {own!r}"
            raise InputError(f"{source} has {has}, not the {role} {given!r}. Leave out --{role}.")


def _is_store(location: str) -> bool:
    return "://" in location or bool({"manifests", "blocks"} & set(names_in(absolute(location))))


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
