"""`lifelong rollback`: publish an earlier version of a prior again."""

from typing import TypedDict

from lifelong_dask.app.commands.options import RollbackOptions
from lifelong_dask.app.report.view import View
from lifelong_dask.core.errors import InputError
from lifelong_dask.io.store import priors
from lifelong_dask.io.store.history import History


class RolledBack(TypedDict):
    path: str
    version: int
    replaced: int | None
    versions: list[int]


def execute(settings: RollbackOptions) -> RolledBack:
    history = History(settings.prior)
    if not history.versions():
        raise InputError(f"{settings.prior} has no history. Only a prior that update has published has one.")
    priors.check_destination(settings.prior)
    with history.locked():
        current = history.published()
        versions = history.versions()
        wanted = settings.to or max(
            (version for version in versions if current is None or version < current), default=None
        )
        if wanted is None:
            raise InputError(f"Version {current} of {settings.prior} is its first, so there is none before it.")
        if wanted not in versions:
            raise InputError(
                f"{settings.prior} has no version {wanted}. Its versions are {versions[0]} to {versions[-1]}."
            )
        history.restore(wanted)
    return {"path": settings.prior, "version": wanted, "replaced": current, "versions": versions}


def view(result: RolledBack) -> View:
    yield (
        f"{result['path']} is version {result['version']} of {result['versions'][-1]} again. It stays until the store "
        "changes, or update is given --force."
    )
