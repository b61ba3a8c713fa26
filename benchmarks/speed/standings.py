"""Who got how far, and how soon, on each test."""

from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.speed.peers.settings import PEERS
from benchmarks.speed.problems import CASES, Case
from benchmarks.speed.race import key
from dynamend.effort import EFFORTS

_PLATEAU = 1.01


class Point(NamedTuple):
    seconds: float
    error: float
    score: float
    warm: float | None


@dataclass(frozen=True)
class Standing:
    case: Case
    test: str
    results: dict

    def curve(self, contender):
        """The checkpoints in order of time, without those that a quicker one beats."""
        points = [
            Point(point["seconds"], self.case.metric.error(point["score"]), point["score"], point.get("warm"))
            for point in self.result(contender).get(self.test, [])
        ]
        front = []
        for point in sorted(points, key=lambda point: point.seconds):
            if not front or point.error < front[-1].error:
                front.append(point)
        return front

    def result(self, contender):
        return self.results.get(key(self.case, contender), {})

    @property
    def efforts(self):
        return {effort: curve[0] for effort in EFFORTS if (curve := self.curve(f"dynamend/{effort}"))}

    @property
    def peers(self):
        return {name: peer for name, peer in PEERS.items() if peer.job == self.case.job}

    def best(self, peer):
        """Its least error, at the time when it first came within 1% of it."""
        if not (curve := self.curve(peer)):
            return None
        near = next(point for point in curve if point.error <= _PLATEAU * curve[-1].error)
        return curve[-1]._replace(seconds=near.seconds, warm=near.warm)

    def verdict(self, peer):
        if not self.efforts or not (best := self.best(peer)):
            return None
        reaching = [effort for effort, point in self.efforts.items() if point.error <= best.error]
        effort = min(reaching, key=lambda effort: self.efforts[effort].seconds, default=None)
        least = min(point.error for point in self.efforts.values())
        sooner = effort and best.seconds / self.efforts[effort].seconds
        return Verdict(effort, sooner, best.error / least)


class Verdict(NamedTuple):
    """The quickest `effort` that reaches a peer's best, how many times `sooner`, and how much `lower` we get."""

    effort: str | None
    sooner: float | None
    lower: float

    @property
    def clauses(self):
        """Half the peer's time; an error that the peer never reaches."""
        return bool(self.effort) and self.sooner >= 2, self.lower > 1


def standings(results):
    return [Standing(case, test, results) for case in CASES for test in case.tests]
