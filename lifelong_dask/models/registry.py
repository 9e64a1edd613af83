"""The methods by name, the notation `pl-l:k=3:sigma=10`, and the grids of the settings left out."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lifelong_dask.core.errors import InputError, unknown
from lifelong_dask.core.limits import MAX_BASIS_ENTRIES
from lifelong_dask.core.records.prior import PriorRecord
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.sources import Design
from lifelong_dask.models.base import PAPER_C, RANKS, Prior, Settings
from lifelong_dask.models.mixed.blend import Blend, BlendedPrior
from lifelong_dask.models.mixed.fit import PLF
from lifelong_dask.models.mixed.one_vs_rest import OneVsRest
from lifelong_dask.models.mixed.prior import GaussianPrior
from lifelong_dask.models.paper.ella import BasisPrior, Ella
from lifelong_dask.models.paper.pl_g import PLG
from lifelong_dask.models.paper.pl_l.fit import PLL, SubspacePrior
from lifelong_dask.models.paper.ridge import AdaptiveRidge, MeanPrior, Pooled, Ridge
from lifelong_dask.models.series.episodes.fit import Episodes, EpisodesPrior, Naive
from lifelong_dask.models.series.gp.fit import GP, GPPrior
from lifelong_dask.models.series.pretrained.fit import Pretrained, PretrainedPrior
from lifelong_dask.models.series.regimes.fit import Regimes, RegimesPrior

AUTO = "auto"
ENSEMBLE = "ensemble"
# Between two methods, and not in a number such as 1e+3.
_PLUS = re.compile(r"\+(?=\s*[A-Za-z]{2})(?!\s*inf)")

# Settings that are fitted one after the other, each starting from the last.
Chain = tuple[Settings, ...]


METHODS: dict[str, type[Settings]] = {
    kind.method: kind
    for kind in (Ridge, Pooled, AdaptiveRidge, PLG, PLL, Ella, PLF, Pretrained, GP, Regimes, Episodes, Naive)
}
_PRIORS: dict[str, Any] = {
    "mean": MeanPrior,
    "subspace": SubspacePrior,
    "basis": BasisPrior,
    "gaussian": GaussianPrior,
    "one-vs-rest": OneVsRest,
    "blend": BlendedPrior,
    "regimes": RegimesPrior,
    "episodes": EpisodesPrior,
    "pretrained": PretrainedPrior,
    "gp": GPPrior,
}


def prior_of(record: PriorRecord) -> Prior:
    return _PRIORS[record.form].from_record(record)


def settings_of(method: str, **values: Any) -> Settings:
    return _blend(values["blend"]) if "blend" in values else METHODS[method](**values)


def _blend(text: str) -> Blend:
    members = [Method.parse(part) for part in _PLUS.split(text)]
    if any(member.name != PLF.method for member in members):
        raise InputError(f"Only pl-f models can be blended with +, unlike those in {text!r}.")
    return Blend(tuple(PLF(**dict(member.given)) for member in members))


@dataclass(frozen=True)
class Method:
    """A method as it was asked for: its name and the settings that were given."""

    name: str
    given: tuple[tuple[str, Any], ...] = ()

    @staticmethod
    def parse(text: str, **settings: Any) -> "Method":
        # What `auto` reports of an ensemble can be given back, and then chooses anew.
        text = AUTO if str(text).startswith(f"{ENSEMBLE}(") else text
        if _PLUS.search(str(text)):
            if given_too := [key for key, value in settings.items() if value is not None]:
                raise InputError(f"A blend takes no {given_too[0]}. Write each member's settings after its name.")
            return Method(PLF.method, (("blend", str(_blend(text))),))
        name, *pairs = (part.strip() for part in str(text).split(":"))
        name = name.lower()
        if name != AUTO and name not in METHODS:
            raise unknown("method", name, [*METHODS, AUTO])
        written = [tuple(map(str.strip, pair.partition("=")[::2])) for pair in pairs]
        given: dict[str, Any] = {}
        for key, value in [*written, *((key, value) for key, value in settings.items() if value is not None)]:
            key = "C" if key.lower() == "c" else key.lower()
            if key in given:
                raise InputError(f"Method {name!r} was given {key} twice.")
            given[key] = _checked(name, key, value)
        return Method(name, tuple(given.items()))

    @property
    def sequential(self) -> bool:
        return self.name != AUTO and METHODS[self.name].sequential

    def takes_seasons(self, recipe: Recipe) -> bool:
        """Whether it gets the seasons as columns without being asked to."""
        if self.name in (Pretrained.method, GP.method):
            # It finds a series' own seasons, and needs the columns only to tell shared effects apart.
            return bool(recipe.features or recipe.roles.holidays or dict(self.given).get("seasons") == "shared")
        return self.name != AUTO and not METHODS[self.name].reads_coefficients

    def check(self, design: Design) -> None:
        given, dim = dict(self.given), design.dim
        if self.name != AUTO:
            METHODS[self.name].check(design)
            if design.family.name == "binomial" and not METHODS[self.name].reads_coefficients:
                raise InputError(f"{self.name} does not read the number of trials. Use pl-f or auto.")
        if given.get("k", 0) > dim:
            raise InputError(f"{self.name} cannot have k={given['k']}: there are only {dim} features after encoding.")
        entries = dim * given.get("k", max(RANKS))
        if self.name in ("pl-l", "ella") and entries > MAX_BASIS_ENTRIES and given.get("solver") != "curvilinear":
            raise InputError(
                f"{self.name} is limited to features × k ≤ {MAX_BASIS_ENTRIES:,}, and here that is {entries:,}. "
                "Lower k, use fewer features, or use pl-l:solver=curvilinear."
            )

    def serves(self, design: Design) -> bool:
        try:
            if self.name != AUTO:
                METHODS[self.name].check(design)
        except InputError:
            return False
        return True

    def chains(self, dim: int, paper: bool = False) -> list[Chain]:
        """Every setting to try. `auto` has none of its own."""
        if self.name == AUTO:
            return []
        learner, given = METHODS[self.name], dict(self.given)
        grids = {key: PAPER_C if paper and key == "C" else grid for key, grid in learner.grids.items()}
        if "k" in grids:
            small = () if paper else (1, 2)
            grids["k"] = sorted({min(k, dim) for k in (*small, *grids["k"])})
        grids |= {key: [value] for key, value in given.items()}
        values: Iterator[tuple[Any, ...]] = itertools.product(*grids.values())
        settings = [settings_of(self.name, **dict(zip(grids, row, strict=True))) for row in values]
        length = len(grids["C"]) if learner.warm_started else 1
        return [tuple(settings[first : first + length]) for first in range(0, len(settings), length)]

    def candidates(self, dim: int, paper: bool = False) -> list[Settings]:
        return [settings for chain in self.chains(dim, paper) for settings in chain]


def _checked(name: str, key: str, value: Any) -> Any:
    learner = METHODS.get(name)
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
