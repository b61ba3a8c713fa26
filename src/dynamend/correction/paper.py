"""The paper's network as a correction: its held-out skill and its intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.baselines.paper import PaperModel, PaperSettings, fit_papers
from dynamend.core.field import Field
from dynamend.core.interpolation import Interpolation, interpolation, located
from dynamend.core.intervals import UNBOUNDED, Z90
from dynamend.core.matching import Matches, sample
from dynamend.core.sites import Sites
from dynamend.correction.application import Application
from dynamend.correction.evidence import Evidence, HeldOut
from dynamend.correction.holdout import held_out_tests
from dynamend.correction.limits import Limits
from dynamend.evaluation.metrics import rmse
from dynamend.predictive.distribution import Estimate
from dynamend.progress import log
from dynamend.store.schema import storable
from dynamend.validation.splits import Holdout, Sensors

_CAUTION = (
    "The paper's network runs as published: it is not held back where it does harm or leaves its training "
    "range, and it ignores new readings."
)


@storable("paper correction")
class PaperCorrection:
    """One output of the network. The error's `std` has two values: up to the `end` of training, and after."""

    name: str
    network: PaperModel
    end: float
    std: tuple[float, float]

    @property
    def bounds(self) -> tuple[float, float]:
        return UNBOUNDED

    def at(self, fields: Mapping[str, Field], places: Sites) -> _Placed:
        corrected = self.network.corrected(fields, self.name)
        return _Placed(
            self, corrected, None if places is corrected.sites else interpolation(corrected.sites, places)
        )


@dataclass(frozen=True)
class _Placed:
    model: PaperCorrection
    corrected: Field
    operator: Interpolation | None

    def values(self, state: None, start: int, stop: int) -> tuple[None, Floats]:
        values = self.corrected.read(start, stop)
        return state, self.operator(values) if self.operator else values

    def estimate(self, times: Floats, place: Ints, simulated: Floats, values: Floats) -> Estimate:
        std = np.where(times > self.model.end, self.model.std[1], self.model.std[0]) + 0 * values
        return Estimate(values, std, values - Z90 * std, values + Z90 * std)


def fit_paper_corrections(
    fields: Mapping[str, Field], matches: Mapping[str, Matches], settings: PaperSettings, seed: int
) -> dict[str, tuple[PaperCorrection, Evidence]]:
    """A trial fit without later times and some sensors gives the skill and the intervals' width."""
    splits = {
        name: Holdout.of(Sensors.of(m.points), np.random.default_rng(seed)) for name, m in matches.items()
    }
    samples, fits = [matches], {}
    if any(split.rows.any() for split in splits.values()):
        samples.append({name: matches[name].take(~split.rows) for name, split in splits.items()})
    networks = fit_papers(fields, samples, settings, seed)
    network, trial = networks[0], networks[-1]
    log.warning(_CAUTION)
    for name, found in matches.items():
        split = splits[name]
        found = replace(
            found, points=replace(found.points, places=located(found.points.places, fields[name].sites))
        )
        estimate = sample(trial.corrected(fields, name), found.points)
        # Half of the held-out rows size the intervals, and the other half score them.
        sizing = np.random.default_rng(seed).random(len(estimate)) < 0.5
        early, late = (
            rmse(estimate[rows & sizing], found.observed[rows & sizing])
            for rows in (split.withheld & ~split.later, split.later)
        )
        usual = next(
            (size for size in (early, late) if np.isfinite(size)), rmse(found.simulated, found.observed)
        )
        correction = PaperCorrection(
            name, network, found.points.times.max(), (usual, float(np.fmax(late, usual)))
        )
        tried = replace(correction, network=trial, end=found.points.times[~split.later].max())
        scoring = replace(split, later=split.later & ~sizing, withheld=split.withheld & ~sizing)
        tests = held_out_tests(Application(name, tried, fields), found, scoring, Limits())
        fits[name] = correction, _evidence(found, tests, network)
    return fits


def _evidence(matches: Matches, tests: list[HeldOut], network: PaperModel) -> Evidence:
    none = matches.take(np.arange(0))
    widths = {stage: [len(layer[-1]) for layer in layers] for stage, layers in network.weights.items()}
    return Evidence(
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
