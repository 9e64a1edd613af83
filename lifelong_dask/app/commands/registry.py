"""The commands by name."""

import importlib
from types import ModuleType
from typing import NamedTuple

from lifelong_dask.app.commands import options
from lifelong_dask.core.options import Options


class Command(NamedTuple):
    name: str
    summary: str
    settings: type[Options]
    # The names of the options that need no flag, parted by spaces.
    positional: str = ""
    flow: bool = False

    @property
    def module(self) -> ModuleType:
        """The module of its name in this package, imported late so that asking for help loads nothing heavy.

        It has `execute(settings)` and `view(result)`. It may have `check(settings)`, which refuses what is plainly
        wrong, `check_input(settings)`, which does so for the data, and `failure(result)`,
        which gives the error that the command line is to end with.
        """
        return importlib.import_module(f"{__package__}.{self.name.replace('-', '_')}")

    def check(self, settings: Options) -> None:
        if hasattr(self.module, "check"):
            self.module.check(settings)


_COMMANDS = (
    Command("forecast", "Forecast the next periods of every task", options.ForecastOptions, "source"),
    Command("backtest", "Score forecasts from past origins", options.BacktestOptions, "source"),
    Command("fit", "Learn a prior from many tasks and save it", options.FitOptions, "source"),
    Command("predict", "Adapt a prior to new tasks and predict their rows", options.PredictOptions, "prior"),
    Command("explain", "Show what a prior has learned", options.ExplainOptions, "prior"),
    Command("evaluate", "Score a prior on rows that came later", options.EvaluateOptions, "prior source"),
    Command("certify", "Give guarantees for a new task", options.CertifyOptions, "source"),
    Command("run", "Measure whether transfer helps, and write a report", options.RunOptions, "source", flow=True),
    Command("reproduce", "Redraw the paper's Figure 1", options.ReproduceOptions, flow=True),
    Command("update", "Take in new files, refit and publish the prior", options.UpdateOptions, "inbox", flow=True),
    Command("aside", "List, accept or discard what updates have set aside", options.AsideOptions, "store"),
    Command("rollback", "Publish an earlier version of a prior again", options.RollbackOptions, "prior"),
    Command("forget", "Take a file's or some tasks' rows out of a store", options.ForgetOptions, "store"),
    Command("ingest", "Shard tables into a Zarr store", options.IngestOptions, "source"),
    Command("synth", "Make a synthetic environment with a known prior", options.SynthOptions),
    Command("plan", "Work out sample sizes from the bounds", options.PlanOptions),
    Command("select-features", "Find the features that matter", options.SelectOptions, "source"),
    Command("online", "Run the perceptron on a stream of rows", options.OnlineOptions, "stream"),
    Command("info", "Describe a store, a prior or a run", options.InfoOptions, "path"),
    Command("verify", "Check every block of a store", options.VerifyOptions, "store"),
    Command("prune", "Free the space of a store's earlier versions", options.PruneOptions, "store"),
)
COMMANDS = {command.name: command for command in _COMMANDS}
