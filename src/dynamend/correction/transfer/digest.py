"""What the correction of a single run keeps, so that a transferable one can be fitted when other sites need it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from dynamend.core.case import Case
from dynamend.core.interpolation import located
from dynamend.core.intervals import SUFFIXES, Z90
from dynamend.core.matching import sample
from dynamend.correction.application import Application
from dynamend.correction.assimilation.analysis import Analysis
from dynamend.correction.blend import Blend
from dynamend.correction.estimates import Estimates
from dynamend.correction.transfer.fitting import TransferFit
from dynamend.correction.transfer.model import Transfer
from dynamend.correction.transfer.predictors import Predictors
from dynamend.correction.transfer.sample import Sample
from dynamend.numerics.threads import one_blas_thread
from dynamend.predictive.distribution import Distribution
from dynamend.progress import log
from dynamend.store.schema import storable
from dynamend.validation.runs import FEWEST_CLUSTERS
from dynamend.validation.splits import Sensors

_ROWS = 1200


@storable("digest")
class Digest:
    """The blend's estimates where observations were, and a draw from each one's interval. It holds no observation."""

    predictors: Predictors
    sample: Sample
    distribution: Distribution
    analysis: Analysis | None

    @classmethod
    def of(cls, blend: Blend, case: Case, seed: int) -> Digest | None:
        """None if too few places were observed to tell what holds at another."""
        name, rng, given = blend.inputs.variable, np.random.default_rng(seed), case.observations
        field, rows = case.fields[name], np.flatnonzero(np.isfinite(given[name].values))
        points = given[name].points.take(np.sort(rng.choice(rows, min(len(rows), _ROWS), replace=False)))
        known = np.isfinite(simulated := sample(field, points))
        points, simulated = points.take(known), simulated[known]
        points = replace(points, places=located(points.places, field.sites))
        if len(points) < FEWEST_CLUSTERS or len(np.unique(Sensors.of(points).cluster)) < FEWEST_CLUSTERS:
            return None
        alone = Estimates({name: Application(name, blend, case.fields)}, quiet=True)
        found = alone.at({name: points}, {name: simulated})
        value, _, lower, upper = (found[name + suffix] for suffix in SUFFIXES)
        transform, normal = blend.distribution.transform, rng.standard_normal(len(value))
        noise = transform.difference(np.where(normal > 0, upper, lower), value) * np.abs(normal) / Z90
        drawn = transform.inverse(transform(value) + noise)
        predictors = Predictors.of(blend.inputs, [case.fields])
        table, run = predictors.at(case.fields, points).astype(np.float32), np.zeros(len(points), int)
        return cls(
            predictors,
            Sample(points, run, table, simulated, value, drawn),
            blend.distribution,
            blend.analysis,
        )

    @cached_property
    def transfer(self) -> Transfer:
        """Draws do not persist as errors do, so that is taken from the blend."""
        log.info("%s: fitting for other sites", self.predictors.inputs.variable)
        rows = replace(self.sample, table=self.sample.table.astype(float))
        law = self.distribution
        plain = Distribution(law.transform, (0, 0), keeps_zeros=law.keeps_zeros, tails=law.tails)
        with one_blas_thread:
            found = TransferFit(self.predictors, rows, 0).fit(plain, "normal").model
        if not (found.analysis and self.analysis):
            return found
        return replace(found, analysis=replace(self.analysis, kernel=found.analysis.kernel, contrasts=None))
