"""Accuracy against time. A contender's result gives, for each test, a list of {"seconds", "score"}."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.speed import ours, processes
from benchmarks.speed.peers.settings import PEERS
from benchmarks.speed.problems import Case

LEAST_SECONDS = {"correct": 20, "learn": 30}
_PEER_LIMIT = 900


@dataclass
class Race:
    """`cut` replaces the seconds that iterative peers are allowed."""

    case: Case
    work: Path
    data: Path | None
    results: dict
    cut: float | None = None

    @cached_property
    def _prepared(self):
        folder = self.work / self.case.name
        return folder, self.case.prepare(folder, self.data)

    def dynamend(self, effort):
        folder, answers = self._prepared
        found = getattr(ours, self.case.job)(json.loads((folder / "task.json").read_text()), folder, effort)
        return {
            test: [{"seconds": seconds, "score": self.case.metric.score(estimate, answer)}]
            for (test, answer), (seconds, estimate) in zip(answers.items(), found, strict=True)
        }

    def warm(self):
        return json.loads(processes.module("ours", [], self._prepared[0], 300).printed.splitlines()[-1])

    def peer(self, name):
        """Of several settings, each test keeps the one that scored best."""
        tries = [self._curves(name, number) for number in range(len(PEERS[name].tries(self.case.name)))]

        def least_error(curve):
            return min((self.case.metric.error(point["score"]) for point in curve), default=np.inf)

        best = {test: min((curves[test] for curves in tries), key=least_error) for test in self.case.tests}
        return best | {"allowed": self._allowed()}

    def _allowed(self):
        normal = self.results.get(key(self.case, "dynamend/normal"), {})
        needed = max((normal[test][0]["seconds"] for test in self.case.tests if test in normal), default=0)
        return self.cut or max(2 * needed, LEAST_SECONDS[self.case.job])

    def _curves(self, name, number):
        folder, answers = self._prepared
        words = [name, self.case.name, number, self._allowed(), self.cut is not None]
        try:
            printed = processes.module("peers", words, folder, _PEER_LIMIT).printed
        except processes.Failed as failure:
            if not (printed := failure.printed):  # checkpoints before a failure still count
                raise
        curves = {test: [] for test in answers}
        for point in (json.loads(line) for line in printed.splitlines() if line.startswith("{")):
            test, file = point.pop("test"), folder / point.pop("file")
            curves[test].append({**point, "score": self.case.metric.score(np.load(file), answers[test])})
            file.unlink()
        return curves


def key(case, contender):
    return f"{case.job}/{case.name}/{contender}"
