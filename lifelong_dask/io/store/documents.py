"""A record as a JSON document with a format version and a checksum."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from pydantic import ValidationError

from lifelong_dask.core.errors import DamagedStoreError, InputError
from lifelong_dask.core.records.base import Record
from lifelong_dask.core.records.migrations import FORMAT_VERSION, Json, Steps, migrate

_Record = TypeVar("_Record", bound=Record)


def sealed(header: Mapping[str, object], key: str, record: Record) -> bytes:
    body = record.model_dump(by_alias=True)
    return json.dumps({**header, "format_version": FORMAT_VERSION, "sha256": _checksum(body), key: body}).encode()


def unsealed(
    data: bytes, key: str, kind: type[_Record], steps: Steps, title: str, advice: str = ""
) -> tuple[_Record, int]:
    """And its format. `title` names the document in an error, and `advice` says what to do if it is damaged."""
    with _whole(title, advice):
        document = json.loads(data)
        version = checked_version(document, title)
        if document["sha256"] != _checksum(document[key]):
            raise ValueError("its checksum does not match")
    return parsed(document[key], version, kind, steps, title), version


def parsed(body: Json, version: int, kind: type[_Record], steps: Steps, title: str) -> _Record:
    with _whole(title), validating(title):
        migrate(body, version, steps)
        return kind.model_validate(body)


@contextmanager
def _whole(title: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedStoreError(f"{title} is damaged: {error}.{advice}") from None


@contextmanager
def validating(title: str) -> Iterator[None]:
    """Says whether a record that does not validate is damaged, or newer than this release."""
    try:
        yield
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        if fault["type"] in ("extra_forbidden", "union_tag_invalid", "literal_error"):
            raise _newer(title, f"this release does not know its {place!r}") from None
        raise DamagedStoreError(f"{title} is damaged: {place}: {fault['msg']}.") from None


def checked_version(document: Json, title: str) -> int:
    found = document.get("format_version")
    if not isinstance(found, int) or found < 1:
        raise DamagedStoreError(f"{title} is damaged: its format version is {found!r}.")
    if found > FORMAT_VERSION:
        raise _newer(title, f"it has format version {found}, and this release reads up to {FORMAT_VERSION}")
    return found


def _newer(title: str, evidence: str) -> InputError:
    return InputError(f"{title} was written by a newer version of lifelong-dask: {evidence}. Upgrade lifelong-dask.")


def _checksum(body: object) -> str:
    return hashlib.sha256(json.dumps(body).encode()).hexdigest()
