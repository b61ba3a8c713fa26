"""A gridded forecast, as a dataset like its start."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from dynamend.arrays import Floats
from dynamend.core.frames import spans
from dynamend.core.gridded import Layer, by_layer, columns
from dynamend.core.odds import NO_ODDS, Odds
from dynamend.core.trajectories import Forecast, Run, Schema
from dynamend.io.names import find
from dynamend.io.read.gridded_source import GriddedRun
from dynamend.io.read.start_frames import StartReader
from dynamend.io.reading import Reading
from dynamend.io.write.output import corrected_like


@dataclass(frozen=True)
class GriddedRequest:
    """A `Start`, and the model's `layers`."""

    data: Any
    run_dim: str | None
    parts: Sequence[GriddedRun]
    runs: list[Run]
    timed: bool
    layers: tuple[Layer, ...]
    takes_intervals = True

    @property
    def names(self) -> list[str]:
        return [layer.name for layer in self.layers]

    def in_model_units(self, value: float) -> Floats:
        """For each state."""
        return by_layer(self.layers, [self.parts[0].scale(layer)(value) for layer in self.layers])

    @property
    def labels(self) -> list[str]:
        return [part.label for part in self.parts]

    def answer(self, forecasts: Sequence[Forecast], odds: Odds = NO_ODDS) -> Any:
        import xarray as xr

        filled = [self._filled(*each, odds) for each in zip(self.parts, forecasts, strict=True)]
        result, suffixes = self.data.copy(), list(forecasts[0].columns(self.runs[0].states[:0]))
        result.encoding = {}
        for name in (find(layer.name, self.parts[0].layout.variables) for layer in self.layers):
            for column in (f"{name}{suffix}" for suffix in odds.among(suffixes, str(name))):
                each = [one.variables[column] for one in filled]
                joined = xr.Variable.concat(each, self.run_dim) if self.run_dim else each[0]
                result[column] = joined.transpose(*self.data[name].dims)
            if len(suffixes) == 1:
                del result[name].attrs["ancillary_variables"]
        return result

    def _filled(self, part: GriddedRun, forecast: Forecast, odds: Odds) -> Any:
        """Block by block, so that only the answer itself is ever whole."""
        known, width = len(part.stamps) - len(forecast.states), forecast.states.shape[1]
        ahead = {suffix: pair[1] for suffix, pair in forecast.columns(forecast.states[:0]).items()}
        later = [(known + start, known + stop) for start, stop in spans(len(forecast.states), 4 * width)]

        @lru_cache(1)
        def block(start: int, stop: int) -> dict[str, Floats]:
            if start >= known:
                return {suffix: values[start - known : stop - known] for suffix, values in ahead.items()}
            given = forecast.columns(part.rows(self.layers, start, stop))
            return {suffix: pair[0] for suffix, pair in given.items()}

        def blocks(layer: Layer, cells: slice) -> Iterator[tuple[int, int, dict[str, Floats]]]:
            scale = part.scale(layer).inverse
            for span in (*spans(known, 4 * width), *later):
                own = {
                    s: scale.of_column(block(*span)[s][:, cells], s) for s in odds.among(ahead, layer.name)
                }
                yield *span, {layer.name + suffix: layer.on_sites(values) for suffix, values in own.items()}

        each = {layer.name: blocks(layer, cells) for layer, cells in columns(self.layers)}
        return corrected_like(part.data, each, part.reading)


def read_gridded_start(
    source: Any,
    schema: Schema,
    layers: tuple[Layer, ...],
    input_layers: tuple[Layer, ...],
    steps: int | None,
    reading: Reading,
    history: int | None = None,
) -> GriddedRequest:
    reading = replace(reading, time=reading.time or schema.time_name)
    start = StartReader(schema, layers, input_layers, history, reading).read(source, steps)
    return GriddedRequest(*start, layers)
