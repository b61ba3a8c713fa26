"""A flow map whose states are fields."""

from dataclasses import fields, replace
from os import PathLike
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.gridded import GriddedTrajectories, Layer, by_layer, columns
from dynamend.flowmap.extent import Extent
from dynamend.flowmap.field_spectra import spectrum
from dynamend.flowmap.field_trials import FIELD_MEMBERS
from dynamend.flowmap.flow_map import FlowMap
from dynamend.flowmap.skill import FlowSkill
from dynamend.io.read.gridded_runs import described
from dynamend.io.reading import Reading
from dynamend.io.write.gridded_starts import read_gridded_start
from dynamend.store import archive
from dynamend.store.schema import storable

_EXAMPLE_VALUES, _SPECTRUM_VALUES = 200_000, 2_000_000


@storable("field map")
class FieldMap(FlowMap):
    """`spectra` has the record's spectrum of each layer, for a report to set beside a long run's."""

    layers: tuple[Layer, ...]
    input_layers: tuple[Layer, ...]
    spectra: tuple[Floats, ...] = ()

    @classmethod
    def of(cls, flow: FlowMap, data: GriddedTrajectories) -> FieldMap:
        """From a flow map of the cells, keeping no more frames than a report needs."""
        parts: dict[str, Any] = {field.name: getattr(flow, field.name) for field in fields(flow)} | {
            "extent": _pooled(flow.extent, data),
            "skill": _thinned(flow.skill),
            "starts": tuple(part[:2, -flow.stepper.history_rows :].copy() for part in flow.starts),
        }
        return cls(**parts, layers=data.layers, input_layers=data.input_layers, spectra=_spectra(data))

    _usual_members = FIELD_MEMBERS

    def _request(self, start: Any, steps: int | None, reading: Reading) -> Any:
        history = self.stepper.history_rows
        return read_gridded_start(start, self.schema, self.layers, self.input_layers, steps, reading, history)

    @property
    def outline(self) -> str:
        return described(self.schema, self.layers, self.input_layers)

    def summary(self) -> dict[str, Any]:
        states, inputs = ([layer.name for layer in side] for side in (self.layers, self.input_layers))
        return super().summary() | {"states": states, "inputs": inputs}

    def save(self, path: str | PathLike[str]) -> None:
        archive.write(path, "field map", self)


def _pooled(extent: Extent, data: GriddedTrajectories) -> Extent:
    """A value is out of range if no cell of its field has seen it."""
    layers = data.layers + data.input_layers
    low = by_layer(layers, [float(np.nanmin(extent.low[part])) for _, part in columns(layers)])
    high = by_layer(layers, [float(np.nanmax(extent.high[part])) for _, part in columns(layers)])
    return replace(extent, low=low, high=high)


def _spectra(data: GriddedTrajectories) -> tuple[Floats, ...]:
    stride = -(-len(data) * len(data.mean) // _SPECTRUM_VALUES)
    anomalies = np.concatenate([run[::stride].states for run in data.runs]) - data.mean
    return tuple(spectrum(layer, anomalies[:, part]) for layer, part in columns(data.layers))


def _thinned(skill: FlowSkill) -> FlowSkill:
    stride = -(-skill.example["states"].size // _EXAMPLE_VALUES)
    stride = min(stride, max(len(skill.example["times"]) // 4, 1))
    return replace(
        skill, example={name: skill.example[name][::stride].copy() for name in ("times", "truth", "states")}
    )
