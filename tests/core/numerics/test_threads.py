import threading

import numpy as np
import pytest

from lifelong_dask import LifelongRegressor
from lifelong_dask.core.numerics.threads import part_by_part
from tests.helpers import fit_panel, outputs, panel


def test_the_first_part_is_done_alone_and_all_come_in_order(monkeypatch):
    monkeypatch.setattr("pyarrow.cpu_count", lambda: 2)
    found = list(part_by_part(lambda part: (part, threading.current_thread() is threading.main_thread()), range(9)))
    assert found == [(part, part == 0) for part in range(9)]


@pytest.mark.parametrize("time", ["t", None])
def test_small_parts_give_the_same_fit_on_any_threads_and_that_of_one_part(monkeypatch, time):
    def fitted():
        return outputs(fit_panel(LifelongRegressor("pl-f", time=time), frame), frame)

    frame = panel(tasks=40)
    whole, in_parts = fitted(), []
    monkeypatch.setattr("lifelong_dask.data.batch._SMALL_CELLS", 400)
    monkeypatch.setattr("lifelong_dask.data.encoding.encoder._MOST_CELLS_AT_ONCE", 0)
    monkeypatch.setattr("lifelong_dask.models.mixed.terms.common_trend._MOST_ENTRIES", 3_000)
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        in_parts.append(fitted())
    np.testing.assert_array_equal(*in_parts)
    np.testing.assert_allclose(in_parts[0], whole, atol=1e-4)
