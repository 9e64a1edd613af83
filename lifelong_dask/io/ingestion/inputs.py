"""What a SOURCE names: a catalogue entry, a store, or table files."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lifelong_dask.core.errors import InputError, unknown
from lifelong_dask.core.options import ColumnOptions, FormatOptions
from lifelong_dask.core.phrases import listing
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.table import plain_name
from lifelong_dask.io.catalogue.entries import CATALOGUE
from lifelong_dask.io.ingestion.pieces import Parsed
from lifelong_dask.io.readers.formats import table_stem
from lifelong_dask.io.readers.paths import path_of
from lifelong_dask.io.readers.reader import reading_options, table_files, with_defaults, with_roles
from lifelong_dask.io.store.files import absolute, names_in
from lifelong_dask.io.store.tasks import Store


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
    inbox: str | None = None
    # The prior that is to be published from a new store.
    prior: str | None = None
    # The files that were named one by one, and not found in a folder.
    named: Collection[str] = ()
    # By path: the files that have been parsed under that schema already.
    parsed: Mapping[str, Parsed] = field(default_factory=dict)
    # By path: the stamps that files had before they were screened.
    stamps: Mapping[str, tuple[int, ...]] = field(default_factory=dict)


def locate(locations: Sequence[str], options: ColumnOptions, into: Store | None = None) -> Inputs:
    """Fetches what must be fetched. A catalogue name wins over a file of that name, which is `./name`."""
    locations = [location.removeprefix("file://") for location in locations]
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
    if len(locations) == 1 and first.isidentifier() and not path_of(first).exists():
        raise InputError(f"{unknown('data set', first, CATALOGUE)} There is no file or folder of that name either.")
    notes: list[str] = []
    files = table_files(locations, notes)
    path = path_of(first)
    name, several = path.resolve().name if path.is_dir() else table_stem(path), len(files) > 1 or path.is_dir()
    return Inputs(
        name,
        file_options(options, files, several, into),
        files,
        notes=notes,
        named={str(path_of(location).resolve()) for location in locations},
    )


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
    return reading_options(options.model_copy(update={"task": schema.task, "target": schema.target}), schema)


def continued(schema: Schema, options: ColumnOptions) -> Schema:
    """A store's schema under the options of a later write."""
    return with_roles(schema, options).model_copy(update={"missing": options.missing})


def check_roles(options: ColumnOptions, task: str | None, target: str, source: str) -> None:
    for role, given, stored in (("task", options.task, task), ("target", options.target, target)):
        if given is not None and _plain_list(given) != _plain_list(stored or ""):
            has = "one task a file" if stored is None else f"the {role} {stored!r}"
            raise InputError(f"{source} has {has}, not the {role} {given!r}. Leave out --{role}.")


def _plain_list(names: str) -> list[str]:
    return [plain_name(name) for name in names.split(",")]


def _is_store(location: str) -> bool:
    return bool({"manifests", "blocks"} & set(names_in(absolute(path_of(location)))))
