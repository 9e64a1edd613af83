"""The terms that PL-F can have, and the order in which they join a fit."""

from collections.abc import Mapping
from typing import Any

from lifelong_dask.core.errors import InputError
from lifelong_dask.models.mixed.terms.base import Term
from lifelong_dask.models.mixed.terms.common_trend import CommonTrend
from lifelong_dask.models.mixed.terms.curves import Curves
from lifelong_dask.models.mixed.terms.exposure import Exposure
from lifelong_dask.models.mixed.terms.groups import Groups
from lifelong_dask.models.mixed.terms.local_trend import LocalTrend
from lifelong_dask.models.mixed.terms.random_effects import RandomEffects
from lifelong_dask.models.mixed.terms.shocks import Shocks
from lifelong_dask.models.mixed.terms.trees import Trees

Stage = tuple[type[Term], ...]

# Every fit has the weights and the exposure. The terms of a stage join it together, starting from the stage before.
STAGES: list[Stage] = [(Groups,), (CommonTrend, LocalTrend), (Shocks,), (Curves,), (Trees,)]


def term_of(stored: Mapping[str, Any]) -> Term:
    kinds = {kind.form: kind for stage in [(RandomEffects, Exposure), *STAGES] for kind in stage}
    if stored["form"] not in kinds:
        raise InputError(
            f"This prior has a term {stored['form']!r}, so it was written by a newer version of lifelong-dask. "
            "Upgrade lifelong-dask."
        )
    return kinds[stored["form"]].from_record({name: value for name, value in stored.items() if name != "form"})
