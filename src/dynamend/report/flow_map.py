"""The report on a flow map: how far its test forecasts held, and how it behaves in the long run."""

from dataclasses import dataclass
from os import PathLike

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.gridded import columns
from dynamend.flowmap.field_map import FieldMap
from dynamend.flowmap.flow_map import FlowMap
from dynamend.flowmap.models.hybrid.mended import SolverAlone
from dynamend.flowmap.rollout import Course, rollout
from dynamend.flowmap.skill import TIME_UNITS, time_unit
from dynamend.flowmap.stepper import History, Stepper
from dynamend.report import flow_plots
from dynamend.report.flow_climate import add_climate
from dynamend.report.flow_fields import add_field
from dynamend.report.page import Page, shown, writing

_MOST_STATES, _MOST_LEADS = 6, 600
_LONG_STEPS, _LONG_FLOPS, _LONG_OPERATIONS = 5000, 8e9, 4e5
_LONG_VALUES = 10_000_000
_FEWEST_LEADS = 8  # for a spectrum or an attractor


@dataclass(frozen=True)
class _Subject:
    """The test forecast that is shown. `parts` are each variable's columns; `unit` is that of the leads."""

    flow: FlowMap
    leads: Floats
    example: dict[str, Floats]
    parts: dict[str, slice]
    unit: str

    @classmethod
    def of(cls, flow: FlowMap) -> _Subject:
        example, dated = flow.skill.example, flow.schema.epoch is not None
        rows = np.flatnonzero(np.isfinite(example["truth"]).any(axis=1)).max(initial=0) + 1
        leads = example["times"][:rows] - example["times"][0] + flow.skill.leads[0]
        unit = time_unit(leads[-1]) * dated
        if isinstance(flow, FieldMap):
            parts = {layer.name: part for layer, part in columns(flow.layers)}
        else:
            parts = {name: slice(k, k + 1) for k, name in enumerate(flow.schema.states)}
        shown_parts = dict(list(parts.items())[:_MOST_STATES])
        values = {name: values[:rows] for name, values in example.items()}
        return cls(flow, leads / TIME_UNITS.get(unit, 1), values, shown_parts, unit)

    @property
    def unit_size(self) -> float:
        return TIME_UNITS.get(self.unit, 1)

    @property
    def lead_name(self) -> str:
        return f"lead ({self.unit})" if self.unit else "lead"

    @property
    def driven(self) -> bool:
        return self.flow.schema.driven

    @property
    def long_steps(self) -> int:
        """As many as a fixed amount of work allows."""
        operations, flops = self.flow.stepper.arithmetic
        return int(
            np.clip(
                min(_LONG_OPERATIONS / (operations or 600), _LONG_FLOPS / 4 / max(flops, 1)), 50, _LONG_STEPS
            )
        )


def write_report(flow: FlowMap, path: str | PathLike[str]) -> None:
    subject = _Subject.of(flow)
    with writing(path, "Flow map", f"{flow.outline} Model: {flow.description}.") as page:
        _summary(page, subject)
        _parameters(page, flow)
        _forecast(page, subject)
        _errors(page, subject)
        if len(subject.leads) >= _FEWEST_LEADS:
            _attractor(page, subject)
            _spectra(page, subject)
        if isinstance(flow, FieldMap) and flow.spectra and not subject.driven:
            _climate(page, flow, subject.long_steps)
        page.heading("Models tried")
        page.text(
            "The error is that of free-running forecasts of the validation data, in standard deviations."
        )
        page.table(
            [
                {"model": name, "validation error": error, "chosen": "yes" * (name == flow.description)}
                for name, error in flow.candidates.items()
            ]
        )


def _summary(page: Page, subject: _Subject) -> None:
    flow, skill, unit = subject.flow, subject.flow.skill, subject.unit
    steps, held = subject.long_steps, " with the inputs held" * subject.driven
    pairs = int(np.clip(_LONG_FLOPS / (2 * steps * max(flow.stepper.arithmetic[1], 1)), 1, 64))
    exponent = flow.lyapunov_exponent(steps, pairs)
    horizon = "≥ " * skill.unbeaten + f"{shown(skill.horizon / subject.unit_size)} {unit}".strip()
    page.cards(
        [
            (horizon, "horizon: it beat persistence and the mean this long"),
            (f"{skill.coverage:.0%}", "of test values lay in the 90% interval"),
            (exponent * subject.unit_size, f"leading Lyapunov exponent, per {unit[:-1] or 'unit of time'}"),
        ]
    )
    rows = [{"state": name, "RMSE up to the horizon": error} for name, error in skill.rmse.items()]
    if alone := skill.solver_rmse:
        rows = [row | {"RMSE of the solver alone": alone[str(row["state"])]} for row in rows]
    page.table(rows)
    if not skill.horizon:
        page.caution(skill.verdict())
    if np.isnan(exponent):
        page.caution(f"Runs of {steps:,} steps{held} diverged.")
    page.text(
        f"The scores come from {skill.forecasts} free-running forecasts of test data, which neither trained"
        " nor chose the model. It was then refitted on all the data. The exponent is the rate at which a"
        f" small error grows in that final model, over {steps:,} steps{held}."
    )


def _parameters(page: Page, flow: FlowMap) -> None:
    if flow.parameters:
        page.heading("Parameters")
        page.table(flow.parameters.rows())
        for note in flow.parameters.notes:
            page.caution(note)


def _forecast(page: Page, subject: _Subject) -> None:
    page.heading("Forecast against truth")
    flow, example, name = subject.flow, subject.example, subject.lead_name
    if isinstance(flow, FieldMap):
        for layer, part in list(columns(flow.layers))[:_MOST_STATES]:
            add_field(page, layer, subject.leads, example["truth"][:, part], example["states"][:, part], name)
        return
    # Past the horizon there is little to see, and too many swings hide the rest.
    horizon = np.searchsorted(subject.leads, flow.horizon / subject.unit_size)
    rows = slice(_MOST_LEADS if flow.skill.unbeaten else max(3 * horizon // 2, _MOST_LEADS // 4))
    with page.figure("One test forecast.", len(subject.parts), 1, 2.0, sharex=True) as axes:
        for row, (state, part) in zip(axes[:, 0], subject.parts.items(), strict=True):
            series = {key: values[rows, part.start] for key, values in example.items() if key != "times"}
            flow_plots.draw_forecast(row, subject.leads[rows], series).set_ylabel(state)
        axes[0, 0].legend(ncols=3, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
        axes[-1, 0].set_xlabel(name)


def _errors(page: Page, subject: _Subject) -> None:
    page.heading("Error against lead time")
    caption = (
        "Over all test forecasts. Persistence repeats the last reading; the mean is the training data's."
    )
    with page.figure(caption) as axes:
        flow_plots.draw_error_by_lead(axes[0, 0], subject.flow.skill, subject.unit_size).legend()
        axes[0, 0].set_xlabel(subject.lead_name)


def _attractor(page: Page, subject: _Subject) -> None:
    page.heading("Attractor")
    truth, own = subject.example["truth"], subject.example["states"]
    title = "forecast, with the same inputs" if subject.driven else "forecast"
    if not subject.driven and not isinstance(subject.flow, FieldMap):
        own = _long_run(subject.flow, subject.long_steps)
        title = f"the model, left to run {len(own):,} steps"
    paths, names = _planes(subject, truth, own)
    with page.figure(
        "Where the states go, whatever the timing.", 1, 2, 4.0, sharex=True, sharey=True
    ) as axes:
        for cell, path, label in zip(axes[0], paths, ("truth", title), strict=True):
            flow_plots.draw_path(cell, path, label).set(title=label, xlabel=names[0])
        axes[0, 0].set_ylabel(names[1])


def _climate(page: Page, flow: FieldMap, steps: int) -> None:
    most = min(_LONG_VALUES // len(flow.extent.mean), flow.solver.affordable() if flow.solver else steps)
    steps = min(steps, max(int(most), 50))
    runs = {"model": _long_run(flow, steps)}
    if flow.solver:
        runs[flow_plots.ALONE] = _long_run(flow, steps, SolverAlone.of(flow.solver))
    add_climate(page, flow, runs, steps)


def _long_run(flow: FlowMap, steps: int, other: Stepper | None = None) -> Floats:
    """With the inputs held, up to where it diverges. An `other` stepper sets out from the model's states."""
    history = History(*(part[:1] for part in flow.starts)).last(flow.stepper.history_rows)
    times = history.times[:, -1:] + flow.schema.dt * np.arange(steps + 1)
    course = Course(times, np.repeat(history.inputs[:, -1:], steps + 1, axis=1))
    hidden = flow.stepper.init(history)
    hidden = flow.stepper.observe(hidden, course.inputs[:, 0]) if other else hidden
    states = np.concatenate(list(rollout(other or flow.stepper, hidden, course)))[:, 0]
    return states[: max(int(np.argmax(np.r_[flow.extent.diverged(states), True])), 1)]


def _planes(subject: _Subject, *paths: Floats) -> tuple[list[Floats], tuple[str, str]]:
    """The (row, state) paths in two coordinates, and their names."""
    flow, names = subject.flow, subject.flow.schema.states
    if isinstance(flow, FieldMap) and len(names) > 1:
        scaled = [np.nan_to_num((path - flow.extent.mean) / flow.extent.spread) for path in paths]
        modes = np.linalg.svd(scaled[0], full_matrices=False)[2][:2]
        return [path @ modes.T for path in scaled], ("first POD mode", "second POD mode")
    if len(names) > 1:
        last = min(len(names), 3) - 1
        return [_cut_at_seams(flow, path)[:, [0, last]] for path in paths], (names[0], names[last])
    moved = flow.skill.persistence > 0.8 * flow.skill.mean
    lag = int(np.clip(flow.skill.leads[moved.argmax()] / flow.schema.dt, 1, len(subject.leads) // 4))
    pairs = [np.column_stack([path[lag:], path[:-lag]]) for path in (_cut_at_seams(flow, p) for p in paths)]
    return pairs, (names[0], f"{names[0]}, {lag} step{'s' * (lag > 1)} before")


def _cut_at_seams(flow: FlowMap, path: Floats) -> Floats:
    """Angles within one turn, with a gap in the line where they wrap."""
    path, periods = flow.schema.wrapped(path), flow.schema.periods
    jumps = (np.abs(np.diff(path, axis=0, prepend=path[:1])) > periods / 2) & (periods > 0)
    return np.where(jumps.any(axis=1, keepdims=True), np.nan, path)


def _spectra(page: Page, subject: _Subject) -> None:
    truth, states = subject.example["truth"], subject.example["states"]
    if not (
        parts := {name: part for name, part in subject.parts.items() if np.isfinite(truth[:, part]).any()}
    ):
        return
    page.heading("Spectra")
    across = min(len(parts), 3)
    caption = "Power over the whole test forecast. Noise in the readings lifts only the truth's right end."
    with page.figure(caption, -(-len(parts) // across), across, 3.0) as axes:
        for cell, (name, part) in zip(axes.flat, parts.items(), strict=False):
            stride = -(-(part.stop - part.start) // 200)
            series = {"truth": truth[:, part][:, ::stride], "forecast": states[:, part][:, ::stride]}
            flow_plots.draw_spectra(cell, subject.leads, series)
            cell.set(title=name, xlabel=f"cycles per {subject.unit[:-1] or 'unit of time'}")
        for cell in axes.flat[len(parts) :]:
            cell.set_visible(False)
        axes[0, 0].legend()
        axes[0, 0].set_ylabel("power density")
