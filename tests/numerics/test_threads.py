import threading

import numpy as np
import pytest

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
