import threading
import time
from contextlib import suppress

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from dynamend.numerics import threads


@pytest.fixture(autouse=True)
def _three_cores(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 3)


def test_results_keep_their_order_when_the_first_item_ends_last():
    done = threading.Event()

    def work(item):
        if item == 0:
            assert done.wait(30)
        if item == 4:
            done.set()
        return item**2

    assert threads.in_threads(work, range(5)) == [0, 1, 4, 9, 16]


def test_a_failure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.in_threads(lambda item: 1 / item, [2, 1, 0])


def test_work_sees_the_callers_settings():
    with np.errstate(divide="raise"):
        assert threads.in_threads(lambda _: np.geterr()["divide"], range(3)) == ["raise"] * 3


def test_work_that_nobody_waits_for_stops():
    started, outcome = threading.Event(), []

    def endless(_):
        started.set()
        for _ in range(3000):
            threads.stop_if_abandoned()
            time.sleep(0.01)
        outcome.append("finished")

    with suppress(KeyboardInterrupt), threads.meanwhile(endless, [0]):
        started.wait()
        raise KeyboardInterrupt
    assert not outcome


def test_overlapping_calls_give_back_the_users_blas_threads():
    limit = threads.one_blas_thread
    with threadpool_limits(2):
        before = threadpool_info()
        with limit:
            limit.__enter__()
        assert {pool["num_threads"] for pool in threadpool_info()} == {1}
        limit.__exit__()
        assert threadpool_info() == before
