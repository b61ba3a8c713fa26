"""How the correction changed each variable's range and integral, and each velocity's divergence."""

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.budgets import best_stencil, cell_sizes, divergence, has_sizes
from dynamend.core.field import Field
from dynamend.core.frames import at_frames, sample_frames
from dynamend.correction.estimates import Estimates
from dynamend.correction.fit_limits import is_velocity
from dynamend.evaluation.scoring import partner
from dynamend.predictive.conservation import Divergence, with_cells
from dynamend.report.page import Page


def add(page: Page, estimates: Estimates) -> None:
    runs = estimates.applications
    both = {name: _raw_and_corrected(estimates, name) for name, run in runs.items() if not run.field.circular}
    if not both:
        return
    page.heading("Range, integral and divergence")
    page.text(
        "At a few times spread over the run. The mean is the integral over the size of the grid; scattered sites "
        "count alike. The held-out scores above come before --conserve."
    )
    page.table([_integral(runs[name].field, *values) for name, values in both.items()])
    laws = {law.names: law for law in estimates.limits.conserved if isinstance(law, Divergence)}
    spelt = [(name, *(other for c in "vw" if (other := partner(name, c) or "") in both)) for name in both]
    rows = []
    for names in dict.fromkeys([*laws, *spelt]):
        fields = [runs[name].field for name in names]
        if len(names) > 1 and is_velocity(fields):
            raw, corrected = ([both[name][side] for name in names] for side in range(2))
            law = laws.get(names)
            sites = with_cells(fields[0].sites, law) if law else fields[0].sites
            stencil = law.stencil if law else best_stencil(sites, raw)[0]
            before, after = (divergence(sites, side, stencil)[0] for side in (raw, corrected))
            row = {"velocity": ",".join(names), "stencil": stencil}
            rows.append(row | {"raw RMS divergence": before, "corrected RMS divergence": after})
    page.table(rows)


def _raw_and_corrected(estimates: Estimates, name: str) -> tuple[Floats, Floats]:
    frames = sample_frames(field := estimates.applications[name].field)
    return at_frames(field, frames), estimates.frames(name, frames)[0]


def _integral(field: Field, raw: Floats, corrected: Floats) -> dict[str, object]:
    sites = field.sites
    sizes = cell_sizes(sites) if has_sizes(sites) else np.ones(len(sites))
    whole = np.maximum(np.isfinite(raw) @ sizes, 1e-300)
    before, after = (np.nan_to_num(values) @ sizes / whole for values in (raw, corrected))
    row: dict[str, object] = {"variable": field.name}
    for side, values in (("raw", raw), ("corrected", corrected)):
        row |= {f"{side} least": np.fmin.reduce(values, None), f"{side} most": np.fmax.reduce(values, None)}
    return row | {"raw mean": before.mean(), "largest change of the mean": np.abs(after - before).max()}
