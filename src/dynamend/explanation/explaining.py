"""From a model or a file to the fields or rates that equations are fitted to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.field import Field
from dynamend.core.frames import on_times
from dynamend.core.gridded import Layer, columns
from dynamend.core.intervals import SUFFIXES
from dynamend.errors import InputError
from dynamend.explanation.fields import explain_fields
from dynamend.explanation.result import Explanation
from dynamend.io.extras import needed
from dynamend.io.names import label_of, listed
from dynamend.io.read.files import open_data
from dynamend.io.read.problem import Sources, gather_fields
from dynamend.io.reading import DEFAULT, Reading
from dynamend.loading import load
from dynamend.progress import log
from dynamend.store.archive import is_model

_RUN_VALUES, _RUN_STEPS = 20_000_000, (40, 600)


def explain(
    source: Any,
    *,
    prior: Callable[..., Any] | None = None,
    solver: Callable[..., Any] | None = None,
    variables: Sequence[str] = (),
    forcing: Sources = (),
    reading: Reading = DEFAULT,
) -> Explanation:
    """Find short equations for a flow map, or for a corrected field; either may be a path.

    A saved flow map that was learned with a `prior` or a `solver` needs it again. For a field, `variables`
    limits which of its variables take part, and those of `forcing` are further terms.
    """
    label = str(source) if isinstance(source, str | PathLike) else "the model"
    if isinstance(source, str | PathLike) and is_model(source):
        source = load(source, prior)
    elif prior is not None and hasattr(source, "with_prior"):
        source = source.with_prior(prior)
    if hasattr(source, "with_solver"):
        source = source.with_solver(solver)
    if hasattr(source, "corrections"):
        raise InputError(
            f"{label}: is a corrector, which holds no field. Explain the file that `correct` or `apply` wrote."
        )
    needed("pysindy", "explain")
    if not hasattr(source, "stepper"):
        if prior is not None or solver is not None:
            option = "--solver" if prior is None else "--prior"
            raise InputError(f"{option} belongs to a flow map that was learned with one. Leave it out.")
        return _explain_data(
            source, [variables] if isinstance(variables, str) else variables, forcing, reading
        )
    if variables or not (isinstance(forcing, list | tuple) and not forcing):
        raise InputError(f"{label}: is a flow map, and --var and --forcing serve fields. Leave them out.")
    from dynamend.explanation.steppers import explain_stepper

    found = (_explain_field_map if hasattr(source, "layers") else explain_stepper)(source, label)
    return replace(found, notes=(*found.notes, str(source.parameters))) if source.parameters else found


def _explain_data(source: Any, variables: Sequence[str], forcing: Sources, reading: Reading) -> Explanation:
    data = open_data(source, reading)
    label, own = label_of(data, "the field"), gather_fields(data, reading=reading)
    companions = {name + suffix for name in own for suffix in SUFFIXES[1:]}
    moving = [
        name
        for name, field in own.items()
        if name not in companions and field.times is not None and not field.circular
    ]
    if unknown := [name for name in variables if name not in moving]:
        raise InputError(
            f"{label}: has no {listed(unknown)} that changes in time. Give --var one of: {listed(moving)}."
        )
    if not moving:
        raise InputError(f"{label}: has no variable that changes in time. Give a file that `correct` wrote.")
    chosen = list(variables) or moving
    corrected = [name for name in chosen if f"{name}_std" in own]
    outside = gather_fields(data, forcing=forcing, reading=reading)
    offered = {name: own[name] for name in chosen} | {
        n: field for n, field in outside.items() if n not in own
    }
    wanted = corrected or chosen
    fields = _alongside(own[wanted[0]], offered)
    wanted = [
        name for name in wanted if name in fields and len(fields[name].sites) == len(own[wanted[0]].sites)
    ]
    stds = {name: own[f"{name}_std"] for name in wanted if corrected}
    return explain_fields(fields, stds, wanted, label, outside=set(fields) - set(own))


def _explain_field_map(flow: Any, label: str) -> Explanation:
    """The law of one of its own forecasts."""
    from dynamend.explanation.motion import free_run

    run = free_run(
        flow, int(np.clip(_RUN_VALUES // len(flow.schema.states) // len(flow.starts[0]), *_RUN_STEPS))
    )
    offered = {
        layer.name: _as_field(layer, run.times[0], values[0, :, part], flow.schema.epoch is not None)
        for layers, values in ((flow.layers, run.states), (flow.input_layers, run.inputs))
        for layer, part in columns(layers)
    }
    main = offered[max(flow.layers, key=lambda layer: len(layer.sites)).name]
    fields = _alongside(main, offered)
    wanted = [each.name for each in flow.layers if each.name in fields and len(each.sites) == len(main.sites)]
    found = explain_fields(fields, {}, wanted, label, outside={layer.name for layer in flow.input_layers})
    note = f"The misfit is to a forecast by the model. {flow.skill.verdict()}"
    return Explanation(found.laws, found.samples, (*found.notes, note))


def _as_field(layer: Layer, times: Floats, values: Floats, dated: bool) -> Field:
    def read(start: int, stop: int) -> Floats:
        return layer.on_sites(values[start:stop])

    return Field(layer.name, layer.sites, times, read, "standard" if dated else None)


def _alongside(main: Field, fields: Mapping[str, Field]) -> dict[str, Field]:
    """Those on its sites, and plain series, at its times."""
    kept = {}
    for name, field in fields.items():
        series = not field.sites.axes and len(field.sites) == 1
        if field.circular or not (series or np.array_equal(field.sites.positions, main.sites.positions)):
            log.warning("%s is left out: it is a direction, or not on the sites of %s.", name, main.name)
        else:
            kept[name] = on_times(field, np.asarray(main.times))
    return kept
