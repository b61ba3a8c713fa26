"""Libraries that only some formats and verbs need."""

from importlib import import_module
from types import ModuleType

from dynamend.errors import InputError

_EXTRAS = {
    "cfgrib": "grib",
    "distributed": "dask",
    "mikeio": "mike",
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "openpyxl": "excel",
    "pyarrow": "parquet",
    "pymatreader": "matlab",
    "pysindy": "explain",
    "python_calamine": "excel",
    "pyvista": "vtk",
    "zarr": "zarr",
}


def needed(module: str, path: object) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{path}: this needs {module}. Install it with: pip install 'dynamend[{_EXTRAS[module]}]'"
        ) from error
