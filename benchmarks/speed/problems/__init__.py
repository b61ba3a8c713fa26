"""The problems of the race. A case is one fit; each of its tests is scored apart."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.problems import fields, metrics, stations, trajectories


@dataclass(frozen=True)
class Case:
    """`write(folder)` writes the inputs, and returns the contenders' task and each test's answer.

    If the case has a `record`, `write` first takes the folder that holds it.
    """

    job: str
    name: str
    write: Callable
    metric: metrics.Metric
    record: str | None = None
    parts: tuple[str, ...] = ()

    @property
    def tests(self) -> list[str]:
        return [f"{self.name}-{part}" for part in self.parts] or [self.name]

    def prepare(self, folder: Path, data: Path | None) -> dict[str, np.ndarray]:
        folder.mkdir(parents=True, exist_ok=True)
        task, answers = self.write(data, folder) if self.record else self.write(folder)
        (folder / "task.json").write_text(json.dumps({**task, "tests": self.tests}))
        return dict(zip(self.tests, answers, strict=True))


def _lorenz(name, every, noise):
    return Case("learn", name, partial(trajectories.lorenz, every, noise), metrics.valid_time(0.01 * every))


CASES = [
    Case("correct", "oresund-future", stations.oresund_future, metrics.rmse("m"), "oresund"),
    Case("correct", "oresund-unseen", stations.oresund_unseen, metrics.rmse("m"), "oresund"),
    Case("correct", "seoul", stations.seoul, metrics.rmse("K"), "seoul"),
    Case("correct", "iberia", stations.iberia, metrics.rmse("K"), "iberia"),
    Case("correct", "cavity", fields.cavity, metrics.MSE, parts=("local", "future")),
    Case("correct", "cavity-sparse", fields.sparse_cavity, metrics.MSE),
    Case("correct", "fronts", fields.fronts, metrics.MSE),
    _lorenz("lorenz-clean", 1, 0),
    _lorenz("lorenz-coarse", 25, 0),
    _lorenz("lorenz-noisy", 1, 0.05),
    Case(
        "learn", "silverbox", trajectories.silverbox, metrics.rmse("mV", 1000), "silverbox", ("multisine", "arrow")
    ),
    Case("learn", "tanks", trajectories.tanks, metrics.rmse("V"), "cascaded_tanks"),
    Case("learn", "pendulum", trajectories.pendulum, metrics.rmse("rad", columns=2), "pendulum"),
]  # fmt: skip
