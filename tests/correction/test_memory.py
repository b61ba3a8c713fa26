"""Streaming holds a few blocks at a time."""

import weakref

import numpy as np
import pandas as pd
from planted import red_noise

import dynamend as dm
from dynamend.core import frames


def test_blocks_are_freed_once_they_are_used(monkeypatch):
    run = pd.DataFrame({"time": np.arange(200.0), "h": red_noise(200, 0.8, 0)})
    corrector = dm.fit_corrector(run, run.assign(h=1.3 * run.h), effort="quick")
    monkeypatch.setattr(frames, "BLOCK_VALUES", 2000)
    given, alive = [], []
    for _, _, columns in corrector.estimates(run)[0][1].blocks()["h"]:
        given.append(weakref.ref(columns["h"].base))
        alive.append(sum(each() is not None for each in given))
    assert len(given) > 50
    assert max(alive) <= 3
