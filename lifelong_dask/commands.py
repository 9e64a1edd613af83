"""The commands by name, and the one way in which the command line and Python both call them. Private."""

import errno
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from lifelong_dask import settings
from lifelong_dask.errors import LifelongError

__all__: list[str] = []


class Command(NamedTuple):
    summary: str
    settings: type[settings.Options]
    # Named and not imported, so that asking for help loads nothing heavy.
    stage: str
    positional: str | None = None
    flow: bool = False


COMMANDS = {
    "fit": Command("Learn a prior from many tasks and save it", settings.FitSettings, "fit:fit", "source"),
    "predict": Command(
        "Adapt a prior to new tasks and predict their rows",
        settings.PredictSettings,
        "predict:predict",
        "prior",
    ),
    "certify": Command("Give guarantees for a new task", settings.CertifySettings, "fit:certify", "source"),
    "run": Command(
        "Measure whether transfer helps, and write a report", settings.RunSettings, "run:run", "source", True
    ),
    "reproduce": Command("Redraw the paper's Figure 1", settings.ReproduceSettings, "reproduce:reproduce", None, True),
    "update": Command(
        "Take in new files, refit and publish the prior",
        settings.UpdateSettings,
        "update:update",
        "inbox",
        True,
    ),
    "ingest": Command("Shard tables into a Zarr store", settings.IngestSettings, "ingest:ingest", "source"),
    "synth": Command("Make a synthetic environment with a known prior", settings.SynthSettings, "ingest:synth"),
    "plan": Command("Work out sample sizes from the bounds", settings.PlanSettings, "sizes:plan"),
    "select-features": Command(
        "Find the features that matter", settings.SelectSettings, "fit:select_features", "source"
    ),
    "online": Command("Run the perceptron on a stream of rows", settings.OnlineSettings, "online:online", "stream"),
    "info": Command("Describe a store, a prior or a run", settings.InfoSettings, "describe:info", "path"),
    "verify": Command("Check every block of a store", settings.VerifySettings, "describe:verify", "store"),
    "prune": Command("Free the space of a store's earlier versions", settings.PruneSettings, "describe:prune", "store"),
}


def execute(name: str, options: settings.Options, prefect: bool = True) -> dict[str, Any]:
    command = COMMANDS[name]
    if command.flow and prefect:
        precheck(name, options)
        with pkgutil.resolve_name("lifelong_dask.flows._runtime:prefect_ready")():
            flow = pkgutil.resolve_name(f"lifelong_dask.flows.{name}:{name}_flow")
            return dict(flow(options.model_dump(mode="json", exclude_unset=True)))
    stage = pkgutil.resolve_name(f"lifelong_dask.stages.{command.stage}")
    with computing():
        return dict(stage(options))


def precheck(name: str, options: settings.Options) -> None:
    """Refuse what is plainly wrong before Prefect takes its time to start."""
    if name in ("run", "update"):
        pkgutil.resolve_name(f"lifelong_dask.stages.{name}:check_{name}")(options)


@contextmanager
def computing() -> Iterator[None]:
    """One BLAS thread, as on a worker: the matrices are small, and results must not depend on the cores."""
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)
    from threadpoolctl import threadpool_limits

    try:
        with threadpool_limits(1, "blas"):
            yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cause = f"The disk is full ({error})" if full else f"Reading or writing failed ({error})"
        raise LifelongError(f"{cause}. What was committed before is whole.") from error
