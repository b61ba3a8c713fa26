"""The paper's network inside a `Corrector`: held-out skill, intervals, and estimates at frames or points."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import spans
from dynamend.core.interpolation import located
from dynamend.core.intervals import SUFFIXES, Z90
from dynamend.core.matching import Matches, sample
from dynamend.core.observations import Observations, Points
from dynamend.correction import skill
from dynamend.correction.paper import PaperModel, PaperSettings, fit_papers
from dynamend.evaluation.metrics import rmse
from dynamend.evaluation.splits import Sensors, final_test
from dynamend.progress import log
from dynamend.storable import storable

_KEPT_ROWS = 20_000
_CAUTION = (
    "The paper's network runs as published: it is not held back where it does harm or leaves its training "
    "range, and it ignores new readings."
)


@storable
class PaperCorrection:
    """One output of the network. The error's `std` has two values: up to the `end` of training, and after."""

    name: str
    network: PaperModel
    end: float
    std: tuple[float, float]

    def run(
        self,
        fields: Mapping[str, Field],
        present: Ints | None,
        observations: Observations | None,
        smooth: bool,
    ) -> PaperRun:
        return PaperRun(
            self, fields[self.name], self.network.corrected(fields, self.name), present, observations
        )

    def columns(self, times: Floats, values: Floats) -> dict[str, Floats]:
        std = np.where(times > self.end, self.std[1], self.std[0]) + 0 * values
        found = values, std, values - Z90 * std, values + Z90 * std
        return {self.name + suffix: column for suffix, column in zip(SUFFIXES, found, strict=True)}


@dataclass
class PaperRun:
    """Has the interface of `Run`. It keeps `observations` for a report, and does not use them."""

    model: PaperCorrection
    field: Field
    corrected: Field
    present: Ints | None
    observations: Observations | None

    @property
    def times(self) -> Floats:
        return np.asarray(self.field.times)

    def blocks(self, frames: Ints | None = None) -> Iterator[tuple[int, int, dict[str, Floats]]]:
        whole = spans(len(self.times), 4 * len(self.field.sites))
        for start, stop in whole if frames is None else ((int(f), int(f) + 1) for f in np.unique(frames)):
            values = self.corrected.read(start, stop)[
                :, slice(None) if self.present is None else self.present
            ]
            yield start, stop, self.model.columns(self.times[start:stop, None], values)

    def at(self, points: Points) -> dict[str, Floats]:
        return self.model.columns(points.times, sample(self.corrected, points))


def fit_paper_corrections(
    fields: Mapping[str, Field], matches: Mapping[str, Matches], settings: PaperSettings, seed: int
) -> dict[str, tuple[PaperCorrection, skill.Evidence]]:
    """A trial fit without later times and some sensors gives the skill and the intervals' width."""
    splits, samples, fits = _splits(matches, seed), [matches], {}
    if any(later.any() or withheld.any() for later, withheld in splits.values()):
        samples.append(
            {name: _part(matches[name], ~later & ~withheld) for name, (later, withheld) in splits.items()}
        )
    networks = fit_papers(fields, samples, settings, seed)
    network, trial = networks[0], networks[-1]
    log.warning(_CAUTION)
    for name, found in matches.items():
        later, withheld = splits[name]
        estimate = sample(trial.corrected(fields, name), found.points)
        # Half of the held-out rows size the intervals, and the other half score them.
        sizing = np.random.default_rng(seed).random(len(later)) < 0.5
        early, late = (
            rmse(estimate[rows & sizing], found.observed[rows & sizing])
            for rows in (withheld & ~later, later)
        )
        usual = next(
            (size for size in (early, late) if np.isfinite(size)), rmse(found.simulated, found.observed)
        )
        std = (usual, float(np.fmax(late, usual)))
        points = replace(found.points, places=located(found.points.places, fields[name].sites))
        tests = [
            _test(label, replace(found, points=points), estimate, rows & ~sizing, size)
            for label, rows, size in ((skill.LATER, later, std[1]), (skill.UNSEEN, withheld & ~later, std[0]))
            if (rows & ~sizing).any()
        ]
        fits[name] = PaperCorrection(name, network, points.times.max(), std), _evidence(found, tests, network)
    return fits


def _splits(matches: Mapping[str, Matches], seed: int) -> dict[str, tuple[Bools, Bools]]:
    return {
        name: final_test(Sensors.of(m.points), np.random.default_rng(seed)) for name, m in matches.items()
    }


def _part(matches: Matches, rows: Ints | Bools) -> Matches:
    return Matches(matches.points.take(rows), matches.observed[rows], matches.simulated[rows], {})


def _test(label: str, matches: Matches, estimate: Floats, wanted: Bools, std: float) -> skill.HeldOut:
    columns = np.array(
        [matches.observed, matches.simulated, estimate, estimate - Z90 * std, estimate + Z90 * std]
    )
    observed, raw, value, lower, upper = columns[:, wanted]
    kept = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(wanted))[:_KEPT_ROWS])
    scores = skill.scores(observed, raw, value, (lower, upper))
    return skill.HeldOut(label, False, scores, matches.points.take(kept), *columns[:, kept])


def _evidence(matches: Matches, tests: list[skill.HeldOut], network: PaperModel) -> skill.Evidence:
    none = _part(matches, np.arange(0))
    widths = {stage: [len(layer[-1]) for layer in layers] for stage, layers in network.weights.items()}
    return skill.Evidence(
        observations=len(matches.observed),
        dropped=matches.dropped,
        outliers=none.points,
        outlier_values=none.observed,
        free_running=False,
        candidates=[],
        tests=tests,
        reason=f"The paper's network, as asked: cubes of size {network.k}, dense layers {widths['dense']}, "
        f"LSTM layers {[width // 4 for width in widths['lstm']]} and a head {widths['head']}.",
        cautions=[_CAUTION],
    )
