"""The methods by name, the notation `pl-l:k=3:sigma=10`, and the grids of the settings left out."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lifelong_dask.core.limits import MAX_BASIS_ENTRIES
from lifelong_dask.core.sources import TaskSource
from lifelong_dask.errors import InputError, unknown
from lifelong_dask.methods.base import COLD, Prior, Settings, Starts
from lifelong_dask.methods.ella import fit_ella
from lifelong_dask.methods.pl_f import fit_pl_f
from lifelong_dask.methods.pl_g import fit_pl_g
from lifelong_dask.methods.pl_l import fit_pl_l, revise_path
from lifelong_dask.methods.ridge import fit_arr, fit_pooled, fit_ridge

AUTO = "auto"
PAPER_C = tuple(10.0**power for power in range(-3, 4))
# Closed forms can afford half decades, and a baseline on a coarse grid would flatter transfer.
FINE_C = tuple(float(f"{10 ** (power / 2):.3g}") for power in range(-6, 9))
_SIGMA = (1.0, 10.0)
_K = (3, 5)
_MU = tuple(10.0**power for power in range(-6, 1))

# Settings that are fitted one after the other, each starting from the last.
Chain = tuple[Settings, ...]


@dataclass(frozen=True)
class _Learner:
    fit: Callable[[TaskSource, Settings, Starts], Prior]
    # What validation chooses among; the last varies fastest.
    grids: Mapping[str, Sequence[float]]
    # Never tuned; the first is the default.
    options: Mapping[str, Sequence[str | bool]] = field(default_factory=dict)
    # For a method that is warm-started along C: a second look at the whole path.
    revise: Callable[[TaskSource, Chain, list[Prior]], None] | None = None


_LEARNERS = {
    "ridge": _Learner(fit_ridge, {"C": FINE_C}),
    "pooled": _Learner(fit_pooled, {"C": FINE_C}),
    "arr": _Learner(fit_arr, {"C": FINE_C}),
    "pl-g": _Learner(fit_pl_g, {"sigma": _SIGMA, "C": FINE_C}, {"solver": ("newton", "cg")}),
    "pl-l": _Learner(
        fit_pl_l, {"k": _K, "sigma": _SIGMA, "C": PAPER_C}, {"solver": ("newton", "curvilinear")}, revise_path
    ),
    "ella": _Learner(fit_ella, {"k": _K, "mu": _MU}),
    "pl-f": _Learner(fit_pl_f, {}, {"smooth": (False, True), "hyperprior": ("shrink", "flat")}),
}


@dataclass(frozen=True)
class Method:
    """A method as it was asked for: its name and the settings that were given."""

    name: str
    given: tuple[tuple[str, Any], ...] = ()

    @staticmethod
    def parse(text: str, **settings: Any) -> "Method":
        name, *pairs = (part.strip() for part in str(text).split(":"))
        name = name.lower()
        if name != AUTO and name not in _LEARNERS:
            raise unknown("method", name, [*_LEARNERS, AUTO])
        written = [tuple(map(str.strip, pair.partition("=")[::2])) for pair in pairs]
        given: dict[str, Any] = {}
        for key, value in [*written, *((key, value) for key, value in settings.items() if value is not None)]:
            key = "C" if key.lower() == "c" else key.lower()
            if key in given:
                raise InputError(f"Method {name!r} was given {key} twice.")
            given[key] = _checked(name, key, value)
        return Method(name, tuple(given.items()))

    def check(self, dim: int) -> None:
        given = dict(self.given)
        if given.get("k", 0) > dim:
            raise InputError(f"{self.name} cannot have k={given['k']}: there are only {dim} features after encoding.")
        entries = dim * given.get("k", max(_K))
        if self.name in ("pl-l", "ella") and entries > MAX_BASIS_ENTRIES and given.get("solver") != "curvilinear":
            raise InputError(
                f"{self.name} is limited to features × k ≤ {MAX_BASIS_ENTRIES:,}, and here that is {entries:,}. "
                "Lower k, use fewer features, or use pl-l:solver=curvilinear."
            )

    def chains(self, dim: int, paper: bool = False) -> list[Chain]:
        """Every setting to try. `auto` has none of its own."""
        if self.name == AUTO:
            return []
        learner, given = _LEARNERS[self.name], dict(self.given)
        grids = {key: PAPER_C if paper and key == "C" else grid for key, grid in learner.grids.items()}
        if "k" in grids:
            small = () if paper else (1, 2)
            grids["k"] = sorted({min(k, dim) for k in (*small, *grids["k"])})
        grids |= {key: [value] for key, value in given.items()}
        values: Iterator[tuple[Any, ...]] = itertools.product(*grids.values())
        settings = [Settings(self.name, **dict(zip(grids, row, strict=True))) for row in values]
        length = len(grids["C"]) if learner.revise else 1
        return [tuple(settings[first : first + length]) for first in range(0, len(settings), length)]

    def candidates(self, dim: int, paper: bool = False) -> list[Settings]:
        return [settings for chain in self.chains(dim, paper) for settings in chain]


def _checked(name: str, key: str, value: Any) -> Any:
    learner = _LEARNERS.get(name)
    if learner is None:
        raise InputError(f"auto chooses all settings itself. To fix {key}, name a method, such as pl-g or pl-l.")
    if key in learner.options:
        choices = {str(choice).lower(): choice for choice in learner.options[key]}
        if str(value).lower() not in choices:
            raise unknown(f"{name} {key}", str(value), choices)
        return choices[str(value).lower()]
    if key not in learner.grids:
        raise unknown(f"{name} setting", key, [*learner.grids, *learner.options])
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 1e-12 <= number <= 1e12 or (key == "k" and not number.is_integer()):
        wanted = "a positive whole number" if key == "k" else "a positive number (1e-12 to 1e12)"
        raise InputError(f"{key} of {name} must be {wanted}, not {value!r}.")
    return int(number) if key == "k" else number


def chosen_values(settings: Settings) -> dict[str, Any]:
    """The settings that the method reads, without options that are at their default."""
    learner = _LEARNERS[settings.method]
    changed = [key for key, choices in learner.options.items() if getattr(settings, key) != choices[0]]
    return {key: getattr(settings, key) for key in (*learner.grids, *changed)}


def describe(settings: Settings) -> str:
    """In the notation that `Method.parse` reads."""
    values = chosen_values(settings).items()
    shown = (f"{key}={value:g}" if isinstance(value, float) else f"{key}={str(value).lower()}" for key, value in values)
    return ":".join([settings.method, *shown])


def fit(tasks: TaskSource, settings: Settings, starts: Starts = COLD) -> Prior:
    if settings.k > tasks.design.dim:
        # A fold can lack categories, and so features, that the whole data has.
        settings = replace(settings, k=tasks.design.dim)
    return _LEARNERS[settings.method].fit(tasks, settings, starts)


def fit_chain(tasks: TaskSource, chain: Chain, fewer_tasks: Sequence[Prior] = ()) -> list[Prior]:
    priors: list[Prior] = []
    for settings, earlier in itertools.zip_longest(chain, fewer_tasks):
        priors.append(fit(tasks, settings, Starts(earlier, priors[-1] if priors else None)))
    if revise := _LEARNERS[chain[0].method].revise:
        revise(tasks, chain, priors)
    return priors
