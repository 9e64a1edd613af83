"""Calls that overlap on several threads leave the process as they found it."""

import subprocess
import sys
import threading

from lifelong_dask.core.computing import ProcessSetting

OVERLAPPING = """
import copy, os, sys, threading, warnings
import dask, dask.dataframe, distributed, scipy.linalg, sklearn.metrics, threadpoolctl
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.core.computing import computing
from lifelong_dask.core.options import ClusterOptions

def settings():
    blas = [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
    return blas, copy.deepcopy(dask.config.config), dict(os.environ), sys.modules["__main__"].__spec__

for library in threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers:
    library.set_num_threads(2)
with threadpoolctl.threadpool_limits():
    pass
before = settings()
first_is_in, second_is_in, first_is_out = (threading.Event() for _ in range(3))

def call(entered, wait_for):
    with computing(), Cluster(ClusterOptions(workers=1)) as cluster:
        assert cluster.dask().map(abs, [-1]) == [1]
        entered.set()
        assert wait_for.wait(60)
        assert set(settings()[0]) == {1}

first = threading.Thread(target=lambda: (call(first_is_in, second_is_in), first_is_out.set()))
first.start()
assert first_is_in.wait(60)
call(second_is_in, first_is_out)
for now, then in zip(settings(), before):
    assert now == then, set(now.items()) ^ set(then.items()) if isinstance(now, dict) else (now, then)
"""


def test_the_first_call_may_end_before_the_second():
    finished = subprocess.run([sys.executable, "-c", OVERLAPPING], capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr


def test_a_setting_is_made_once_for_all_who_hold_it():
    lock = threading.Lock()
    setting = ProcessSetting(lambda: lock)
    with setting:
        with setting:
            pass
        assert lock.locked()
    assert not lock.locked()
