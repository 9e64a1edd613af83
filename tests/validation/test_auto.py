import numpy as np
import pytest
import scipy

from lifelong_dask.encoding.recipe import Recipe
from lifelong_dask.methods.episodes.fit import Episodes
from lifelong_dask.methods.pl_f.fit import PLF
from lifelong_dask.stacking.mixing import NORMAL_SCORES, Forecasts
from lifelong_dask.stacking.settings import Candidate
from lifelong_dask.stacking.weighing import HeldOut
from lifelong_dask.validation.auto import _choose


@pytest.mark.parametrize(
    ("plain", "curved", "chosen"),
    [
        (0.001, 0.0, "pl-f"),
        (0.004, 0.0, "pl-f:smooth=true"),
        # Each step up gains too little, but the two together do not.
        (0.0035, 0.0018, "stack(pl-f, episodes)"),
    ],
)
def test_a_simpler_model_is_kept_only_if_it_loses_next_to_nothing(plain, curved, chosen):
    """The two forms of pl-f have so much more loss than the trees, which are right."""
    y = scipy.special.ndtri((np.arange(4000) + 0.5) / 4000)
    means = np.tile(np.sqrt(2 * np.array([plain, curved, 0.0])), (len(y), 1))
    told = Forecasts(means, means[:, None] + NORMAL_SCORES[:, None])
    held = HeldOut.of(told, y, np.ones(len(y)), np.arange(len(y)), 0, np.zeros(len(y), dtype=int))
    recipe = Recipe(features=(), target="y")
    members = [Candidate(recipe, settings) for settings in (PLF(), PLF(smooth=True), Episodes())]
    assert str(_choose(members, held, few_rows=0).settings) == chosen
