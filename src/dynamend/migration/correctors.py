"""Correctors of format 1 as today's records. The numbers here were constants of that release, and never change."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.observations import Observations
from dynamend.core.sites import Sites
from dynamend.core.transforms import Transform
from dynamend.correction.assimilation.residual_forecast import ResidualForecast
from dynamend.correction.band import BandModel
from dynamend.correction.blend import Blend
from dynamend.correction.corrector import Corrector
from dynamend.correction.daily.changes import ChangeDetector
from dynamend.correction.daily.statistics import SufficientStatistics
from dynamend.correction.evidence import Evidence, HeldOut, TestRows
from dynamend.correction.fallback import RunSignature
from dynamend.correction.features.inputs import Inputs
from dynamend.correction.features.summary import FieldSummary
from dynamend.correction.jackknife import Jackknife
from dynamend.correction.limits import Limits
from dynamend.correction.models.bias import BiasModel
from dynamend.correction.models.dynamics import DynamicsModel
from dynamend.correction.models.modal import ModalModel
from dynamend.correction.models.modal_terms import ModalTerms, NoveltyTaper
from dynamend.correction.models.network import NetworkModel
from dynamend.correction.models.pooling import PooledModel
from dynamend.correction.paper import PaperCorrection
from dynamend.correction.spatial.coefficients import StationCoefficients
from dynamend.correction.spatial.kernel_space import KernelSpace, Places
from dynamend.correction.spatial.waves import Waves, WavesBetween
from dynamend.correction.variance import VarianceModel
from dynamend.migration.quantile import RunningTrend, RunningTrendQuantiles
from dynamend.predictive.distribution import Distribution


def _offsets(sites: Sites, most: int) -> list[tuple[int, int]]:
    sizes = sites.shape or (round(len(sites) ** (1 / max(len(sites.axes), 1))),) * len(sites.axes)
    choices = [(1, 2, 4, 8, 16, 32), (1, 3, 8, 20), (1, 4, 12), (1, 5), (1,)] * bool(
        sites.shape or len(sites) >= 200
    )
    stencils = (
        [
            (a, s * c)
            for c in cells
            for a, n in enumerate(sizes)
            for s in (1, -1)
            if n > 1 and (c == 1 or 3 * c <= n)
        ]
        for cells in choices
    )
    return next((stencil for stencil in stencils if len(stencil) <= most), [])


def _inputs(sources: list[tuple[FieldSummary, Floats]], **fields: Any) -> tuple[Inputs, Floats]:
    """Also each site's deviation of the corrected variable, which quantile mapping used."""
    summaries = [summary for summary, _ in sources]
    moving = [summary for summary in summaries if not summary.static]
    offsets = [_offsets(summary.sites, 52 // len(moving) - 1) for summary in moving]
    memory_steps = np.array([2.0, 8.0, 32.0])
    found = Inputs(
        sources=summaries,
        transform=Transform(),
        memory_steps=memory_steps,
        offsets=offsets,
        absent=1.6,
        **fields,
    )
    return found, sources[0][1]


def _blend(
    inputs: tuple[Inputs, Floats],
    landscape: KernelSpace,
    members: list[Any],
    stations: int,
    uncertainty: dict[str, Any],
    jury: Jackknife | None,
    amount: bool,
    circular: bool,
    elsewhere: tuple[Blend, RunSignature] | None,
    outlook: ResidualForecast | None,
    ignored: Any,
    **fields: Any,
) -> Blend:
    """The `ignored` readings come back with their places, from the evidence."""
    transform = Transform("circular" if circular else "additive", low=0.0 if amount else -np.inf)
    interval, weights = uncertainty.pop("interval"), np.insert(uncertainty.pop("weights"), 3, [0, 0])
    return Blend(
        inputs=replace(inputs[0], transform=transform),
        space=landscape,
        models=[
            replace(m, deviation=inputs[1]) if isinstance(m, RunningTrendQuantiles) else m for m in members
        ],
        station_weights=np.tile(fields["weights"][:, 0], (stations, 1)),
        variance=VarianceModel(weights, floor=uncertainty.pop("uncorrected"), **uncertainty),
        distribution=Distribution(transform, interval),
        origin=inputs[0].start,
        jackknife=jury,
        forecast=outlook,
        fallback=elsewhere[0] if elsewhere else None,
        signature=elsewhere[1] if elsewhere else None,
        **fields,
    )


def _corrector(
    corrections: dict[str, Blend | PaperCorrection],
    evidence: dict[str, Evidence],
    expected: dict[str, Any],
    pairs: dict[str, str],
    ledgers: dict[str, SufficientStatistics],
    tracks: dict[str, Any],
    limits: Limits | None,
    options: dict[str, Any],
    **fields: Any,
) -> Corrector:
    digest = hashlib.sha256()  # as its state files know it
    for name, blend in corrections.items():
        digest.update(name.encode())
        if isinstance(blend, Blend):
            for values in (
                np.delete(blend.variance.weights, [3, 4]),
                *(each.mean for each in blend.inputs.sources),
            ):
                digest.update(values.tobytes())
            corrections[name] = replace(
                blend, faults=Observations(evidence[name].outliers, evidence[name].outlier_values)
            )
            expected[name] = replace(
                expected[name], usual=(blend.inputs.target.centre, blend.inputs.target.scale)
            )
        if expected[name].circular:
            evidence[name] = replace(evidence[name], error="circular")
    band = BandModel(
        0, {**corrections}, evidence, expected, pairs, limits or Limits(), ledgers, tracks.get("")
    )
    directions = [name for name, then in expected.items() if then.circular]
    statistics = {f"sim:{name}": "point" for name in expected}  # it read running totals as they stand
    options = options | {"directions": directions, "statistics": statistics}
    return Corrector([band], fingerprint=digest.hexdigest(), options=options, **fields)


def _archive(
    bands: list[Corrector], numbers: tuple[int, ...], banding: Any, held_out: Any, **_: Any
) -> Corrector:
    """Its other fields repeated the first band's."""
    models = [replace(each.bands[0], number=number) for each, number in zip(bands, numbers, strict=True)]
    return replace(bands[0], bands=models, banding=banding, lead_scores=held_out)


def _statistics(watch: ChangeDetector, blend: Floats, offsets: Floats, **fields: Any) -> SufficientStatistics:
    fitted = [(blend, np.tile(blend[:, 0], (len(offsets), 1)), offsets)]
    return SufficientStatistics(detector=watch, datum=0.0, fitted=fitted, **fields)


def _detector(limits: Floats, **fields: Any) -> ChangeDetector:
    """It had no limits for a shift of all stations, so that takes the widest of theirs."""
    return ChangeDetector(limits=np.vstack([limits, limits.max(axis=0, initial=0)]), **fields)


def _dynamics(spread: StationCoefficients, waves: Waves | None, **fields: Any) -> DynamicsModel:
    return DynamicsModel(coefficients=WavesBetween(spread, waves) if waves else spread, **fields)


FORMAT_1: dict[str, Callable[..., Any]] = {
    "ArchiveCorrector": _archive,
    "BiasMember": lambda spread: BiasModel(spread),
    "Correction": _blend,
    "Corrector": _corrector,
    "Detrending": RunningTrend,
    "DynamicsMember": _dynamics,
    "Elsewhere": lambda correction, **fields: (correction, RunSignature(same=3e-3, **fields)),
    "Evidence": Evidence,
    "Familiar": lambda **fields: NoveltyTaper(strange=5.0, large=1.2, **fields),
    "HeldOut": lambda test, analysis, scores, **rows: HeldOut(
        test, analysis, scores, TestRows(**rows, pit=np.nan * rows["raw"])
    ),
    "Inputs": _inputs,
    "Jury": lambda members, weight, **fields: Jackknife(members, factor=2.5 * weight**2, **fields),
    "Landscape": lambda **fields: KernelSpace(sources=6, modes=6, boundary_layer=0.1, **fields),
    "Ledger": _statistics,
    "ModalMember": lambda familiar, spread, **fields: ModalModel(
        novelty=familiar, coefficients=spread, **fields
    ),
    "ModalTerms": lambda **fields: ModalTerms(bias_scale=100.0, leading=6, seasonal=24, factors=5, **fields),
    "NetworkMember": lambda spread, **fields: NetworkModel(coefficients=spread, **fields),
    "Outlook": lambda **fields: ResidualForecast(
        lags=np.array([0, 1, 2, 4, 6, 8, 12]), memory_steps=np.array([6.0, 48.0, 300.0]), **fields
    ),
    "Places": lambda sites, traits, spatial: Places(sites, traits, spatial, traits[:, :0]),
    "PooledMember": lambda spread, **fields: PooledModel(coefficients=spread, **fields),
    "QuantileMember": lambda **fields: RunningTrendQuantiles(deviation=np.empty(0), **fields),
    "Source": lambda deviation, **fields: (FieldSummary(**fields), deviation),
    "Spread": lambda stations, coefficients, kernels: StationCoefficients(stations, coefficients, kernels),
    "Uncertainty": dict,
    "Watch": _detector,
    "Waves": Waves,
}
