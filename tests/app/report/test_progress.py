import io
import sys

import pytest

from lifelong_dask import LifelongRegressor
from lifelong_dask.app.report import progress
from tests.sales import spiky_sales


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(("kind", "shown"), [(Terminal, True), (Notebook, True), (io.StringIO, False)])
def test_an_estimator_shows_a_long_fit_to_a_person_and_not_to_a_log(monkeypatch, kind, shown):
    monkeypatch.setattr(sys, "stderr", stream := kind())
    monkeypatch.setattr(progress, "parent_process", lambda: None)
    for name in ("_QUIET_SECONDS", "_TERMINAL_SECONDS", "_LOG_SECONDS"):
        monkeypatch.setattr(progress, name, 0.002)
    frame = spiky_sales(8, 40)
    LifelongRegressor("regimes", time="week").fit(frame[["task", "week"]], frame["y"], "task")
    assert ("\r[0:00:" in stream.getvalue()) == bool(stream.getvalue()) == shown
    assert "\n" not in stream.getvalue()
