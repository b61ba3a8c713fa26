"""Run one peer in a case's folder: python -m benchmarks.speed.peers PEER CASE TRY ALLOWED CUT

Each checkpoint saves an estimate of each test, and prints a line of JSON about it.
"""

import json
import os
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.speed.peers.clock import Clock
from benchmarks.speed.peers.settings import PEERS


def main(name, case, number, allowed, cut):
    peer, task = PEERS[name], json.loads(Path("task.json").read_text())
    fit = import_module(f"benchmarks.speed.peers.{peer.module}").fit
    clock = Clock(float(os.environ["BENCH_LAUNCHED"]), float(allowed), cut == "True")
    for checkpoint, predict in enumerate(fit(task, clock, **peer.tries(case)[int(number)])):
        for number, test in enumerate(task["tests"]):
            with clock.refunded():
                file = f"estimate-{checkpoint}-{number}.npy"
                np.save(file, predict(number))
                print(
                    json.dumps({"test": test, "file": file, "seconds": clock.spent(), "warm": clock.warm()})
                )
                sys.stdout.flush()


main(*sys.argv[1:])
