"""One step of a flow map, or the term that it adds to a solver's, as an ONNX file."""

import json
from collections.abc import Callable
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from dynamend.arrays import Floats
from dynamend.errors import InputError
from dynamend.flowmap.flow_map import FlowMap
from dynamend.flowmap.models.hybrid.mended import Mended
from dynamend.flowmap.stepper import Drive, History, Stepper
from dynamend.io.extras import needed
from dynamend.store.atomic import atomic

_TOLERANCE = 1e-7  # of the states' spread
_MOST_BATCH = 100_000


class _Graph(NamedTuple):
    """What is exported, with `example` arguments by name. `spread` scales the errors of its last output."""

    function: Callable[..., tuple[Any, ...]]
    example: dict[str, Floats]
    outputs: list[str]
    spread: Floats


def export_onnx(flow: FlowMap, path: str | PathLike[str], batch: int = 1) -> float:
    """Write a step for `batch` systems at once, in the data's own units, and check it in ONNX Runtime.

    Of a model with a solver, it writes the learned term alone.
    Returns the largest difference that the check found, in standard deviations of the states.
    """
    if not isinstance(flow, FlowMap):
        raise InputError(
            "only a flow map exports to ONNX, and this is a corrector. Run it with `dynamend apply`."
        )
    if flow.method == "prior" or flow.prior:
        raise InputError(
            "a model with a prior calls your Python function, so it cannot export. Learn without one."
        )
    if not 1 <= batch <= _MOST_BATCH:
        raise InputError(f"--batch {batch}: give a number from 1 to {_MOST_BATCH:,}.")
    _, runtime = needed("onnx", path), needed("onnxruntime", path)
    from dynamend.io.write.onnx_graph import translated

    graph = _term(flow, batch) if exports_term(flow) else _step(flow, batch)
    example, shapes = graph.example, {name: values.shape for name, values in graph.example.items()}
    model = translated(graph.function, shapes, graph.outputs)
    summary = flow.summary()
    for key in ("states", "inputs", "dt", "model"):
        model.metadata_props.add(key=key, value=json.dumps(summary[key]))
    session = runtime.InferenceSession(
        content := model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    last = session.run(graph.outputs[-1:], {each.name: example[each.name] for each in session.get_inputs()})[
        0
    ]
    gap = float(np.abs((last - graph.function(*example.values())[-1]) / graph.spread).max())
    if not gap < _TOLERANCE:
        raise RuntimeError(f"ONNX Runtime differs from the model by {gap:.3g} standard deviations")
    with atomic(path) as scratch:
        scratch.write_bytes(content)
    return gap


def hidden_state(flow: FlowMap, states: Any, inputs: Any = None) -> Floats:
    """The exported step's first `hidden`, shaped (1, hidden), from (row, column) arrays one step apart."""
    states, schema = np.array(states, float, ndmin=2), flow.schema
    inputs = np.empty((len(states), 0)) if inputs is None else np.array(inputs, float, ndmin=2)
    if (states.shape, inputs.shape) != ((len(states), len(schema.states)), (len(states), len(schema.inputs))):
        raise InputError(
            f"give rows of {len(schema.states)} states, and as many of {len(schema.inputs)} inputs."
        )
    if not (np.isfinite(states[-1]).any() and np.isfinite(inputs).all()):
        raise InputError("the last row needs a state, and every row its inputs. Fill them in.")
    history = History(schema.dt * np.arange(len(states))[None], states[None], inputs[None])
    return flow.stepper.init(history.last(flow.stepper.history_rows))


def exports_term(flow: FlowMap) -> bool:
    """Not where a model with a memory did better than the solver."""
    return flow.solver is not None and type(flow.stepper).observe is Stepper.observe


def _term(flow: FlowMap, batch: int) -> _Graph:
    """On arrays that are shaped as the solver's own. It is checked at the solver's probes, so none is run."""
    stepper, solver = flow.stepper, flow.solver
    assert solver is not None
    layout, input_layout = (each.joined() for each in solver.layouts)

    def term(state: Any, solved: Any, before: Any, after: Any, time: Any) -> tuple[Any]:
        state, solved = layout.rows([state]), layout.rows([solved])
        dt = np.full(time.shape, solver.dt)
        drive = Drive(input_layout.rows([before]), input_layout.rows([after]), time, dt)
        if isinstance(stepper, Mended):
            return (layout.frames(stepper.term(state, solved, drive)),)
        return (layout.frames(stepper.step(state, drive) - solved),)

    states, inputs, times = solver.probes
    arguments = {
        "state": layout.frames(states),
        "solved": layout.frames(solver.answers),
        "inputs": input_layout.frames(inputs),
        "next_inputs": input_layout.frames(inputs),
        "time": times[:, None],
    }
    return _Graph(term, _repeated(arguments, batch), ["term"], solver.spread[layout.parts[0]])


def _step(flow: FlowMap, batch: int) -> _Graph:
    """It is checked at the starts of some test forecasts."""

    def step(hidden: Any, *drive: Any) -> tuple[Any, Any]:
        return flow.stepper.advance(None, hidden, Drive(*drive))

    history = History(*flow.starts).last(flow.stepper.history_rows)
    arguments = {
        "hidden": flow.stepper.init(history),
        "inputs": history.inputs[:, -1],
        "next_inputs": history.inputs[:, max(history.times.shape[1] - 2, 0)],
        "time": history.times[:, -1:],
        "dt": np.full((len(history.times), 1), flow.schema.dt),
    }
    return _Graph(step, _repeated(arguments, batch), ["next_hidden", "states"], flow.extent.spread)


def _repeated(arguments: dict[str, Floats], batch: int) -> dict[str, Floats]:
    return {name: values[np.arange(batch) % len(values)] for name, values in arguments.items()}
