import os
import subprocess
import sys

import numpy as np
import pytest

from lifelong_dask import LifelongRegressor
from lifelong_dask.core.numerics import kalman, lanes
from lifelong_dask.core.numerics.arrays import starts_of
from lifelong_dask.core.numerics.compiling import interpreted
from lifelong_dask.train import head_start
from tests.helpers import FAMILIES, estimator_for, fit_panel, outputs, panel

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


def test_tasks_side_by_side_equal_a_cholesky_factor_for_each():
    rng = np.random.default_rng(0)
    starts = starts_of(np.append(rng.integers(1, 6, 128), [49, 70]))
    rows, scales = rng.normal(size=(starts[-1], 4)), rng.uniform(1, 2, 130)
    seen = []
    for tasks, packed in lanes.side_by_side(rows, starts, scales):
        whitened, expected = packed.copy(), 0.0
        half_log_det = lanes.whiten(packed[:3].copy(), 0.5, whitened)
        for lane, task in enumerate(tasks):
            own = scales[task] * rows[starts[task] : starts[task + 1]]
            factor = np.linalg.cholesky(own[:, :3] @ own[:, :3].T + 0.5 * np.eye(len(own)))
            np.testing.assert_allclose(whitened[:, : len(own), lane].T, np.linalg.solve(factor, own), atol=1e-12)
            assert not whitened[:, len(own) :, lane].any()
            expected += np.log(np.diag(factor) / np.sqrt(0.5)).sum()
        assert half_log_det == pytest.approx(expected)
        seen += tasks.tolist()
    assert sorted(seen) == list(range(130))


def test_a_long_task_is_whitened_where_rounding_eats_its_pivots():
    Z, columns = np.full((1, 60, 1), 2.0**30), np.ones((2, 60, 1))
    assert np.isfinite(lanes.whiten(Z, 1.0, columns))
    assert np.isfinite(columns).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_interpreted_kernels_predict_as_compiled_ones_do(family):
    model = fit_panel(estimator_for(family, time="t", groups=["item"], folds=2), panel(family, tasks=8))
    new = panel(family, tasks=2, rows=6, seed=1)
    compiled = outputs(model.observe(new[:9], new["y"][:9]), new[9:])
    with interpreted():
        np.testing.assert_allclose(outputs(model.observe(new[:9], new["y"][:9]), new[9:]), compiled, rtol=1e-7)


@pytest.mark.parametrize("method", ["pl-f", "episodes"])
def test_a_small_predict_loads_only_what_it_needs(method):
    fit_panel(LifelongRegressor(method, time="t"), panel(tasks=8)).save("prior.json")
    panel(tasks=2, seed=1).to_csv("new.csv", index=False)
    command = ["predict", "prior.json", "--support", "new.csv", "--query", "new.csv", "--out", "out.csv"]
    finished = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "lifelong_dask", *command],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in finished.stderr.splitlines()}
    assert ("lightgbm" in imported) == (method == "episodes")
    assert not imported & {"numba", "joblib", "dask", "distributed", "prefect", "zarr", "matplotlib"}
    assert "sklearn.utils.validation" not in finished.stderr


def test_processes_that_start_together_compile_a_kernel_once():
    program = (
        "import numpy as np; from lifelong_dask.core.numerics import arrays; "
        "arrays.sum_by_task(np.ones(1), np.array([0, 1])); print(len(arrays._add_by_task._compiled.stats.cache_misses))"
    )
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": "compiled"}, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", program], **options) for _ in range(2)]
    assert sorted(int(each.communicate()[0]) for each in processes) == [0, 1]


def test_the_head_start_compiles_for_the_types_that_a_fit_uses():
    fit_panel(LifelongRegressor("pl-f", time="t"), panel(tasks=8))
    # One that only other kernels call has no signature when those come from the cache.
    kernels = kalman._form_gradient, kalman._precision_diagonal, lanes._pack, lanes._whiten
    before = [each._compiled.signatures for each in kernels]
    head_start._use_kernels()
    assert [each._compiled.signatures for each in kernels] == before
