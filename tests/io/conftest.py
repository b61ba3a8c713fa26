import numpy as np
import pandas as pd
import pytest
import xarray as xr


@pytest.fixture
def grid():
    """Each value spells its own place: 1000 × frame + 10 × (lon - 10) + (lat - 50)."""
    lon, lat = np.array([10.0, 11, 12, 13]), np.array([50.0, 51, 52])
    values = 1000.0 * np.arange(5)[:, None, None] + 10 * (lon - 10) + (lat - 50)[:, None]
    coords = {"time": pd.date_range("2020-01-01", periods=5, freq="6h"), "lat": lat, "lon": lon}
    return xr.Dataset({"level": (("time", "lat", "lon"), values, {"units": "m"})}, coords)


@pytest.fixture
def gauges():
    return pd.DataFrame(
        {
            "time": ["2020-01-01 06:00", "2020-01-01 06:00", "2020-01-01 12:00"],
            "station": ["007", "B", "007"],
            "lon": [10.5, 12.0, 10.5],
            "lat": [50.5, 51.0, 50.5],
            "level": [1.0, 2.0, 3.0],
        }
    )


@pytest.fixture
def values():
    return lambda field: field.read(0, 1 if field.times is None else len(field.times))


@pytest.fixture
def plus_one():
    """Blocks, two frames at a time, of a correction that adds 1 and has a standard deviation of 0.5."""

    def parts(field):
        for start in range(0, len(field.times), 2):
            stop = min(start + 2, len(field.times))
            raw = field.read(start, stop)
            columns = {"": raw + 1, "_std": 0 * raw + 0.5, "_lower": raw, "_upper": raw + 2}
            yield start, stop, {field.name + suffix: block for suffix, block in columns.items()}

    return lambda field: {field.name: parts(field)}


@pytest.fixture
def written(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
