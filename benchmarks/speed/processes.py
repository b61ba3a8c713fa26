"""Running a contender as its own process, timed from launch to exit."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
# Every contender gets all cores, its libraries' defaults, and bytecode as an installed package has it.
_UNSET = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "XLA_FLAGS",
    "PYTHONDONTWRITEBYTECODE",
)


class Failed(Exception):
    """`printed` is what the process wrote before it failed."""

    def __init__(self, reason, printed=""):
        super().__init__(reason)
        self.printed = printed


class Finished(NamedTuple):
    seconds: float
    printed: str


def run(words, folder, limit, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
    with tempfile.TemporaryDirectory() as cache:  # so that nothing is left from an earlier command
        environment |= {"PYTHONPATH": str(ROOT), "DYNAMEND_CACHE": cache, **variables}
        environment["BENCH_LAUNCHED"], began = str(time.time()), time.perf_counter()
        try:
            done = subprocess.run(
                list(map(str, words)),
                cwd=folder,
                env=environment,
                capture_output=True,
                text=True,
                timeout=limit,
            )
        except subprocess.TimeoutExpired as error:
            raise Failed(f"stopped after {limit:.0f} s", (error.stdout or b"").decode()) from None
        seconds = time.perf_counter() - began
    if done.returncode:
        print(done.stderr[-2000:], file=sys.stderr)
        raise Failed(f"exit status {done.returncode}", done.stdout)
    return Finished(seconds, done.stdout)


def dynamend(words, folder, limit=300):
    return run([Path(sys.executable).with_name("dynamend"), *words], folder, limit).seconds


def module(name, words, folder, limit, **variables):
    return run([sys.executable, "-m", f"benchmarks.speed.{name}", *words], folder, limit, **variables)
