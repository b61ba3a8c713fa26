"""Correct a simulation from observations, and learn time-steppers from trajectories."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dynamend.correction.backtesting import backtest as backtest
    from dynamend.correction.corrector import Corrector as Corrector
    from dynamend.correction.fit import fit_corrector as fit_corrector
    from dynamend.correction.sensors import propose_sensors as propose_sensors
    from dynamend.errors import InputError as InputError
    from dynamend.evaluation.leads import score_by_lead as score_by_lead
    from dynamend.evaluation.scoring import score as score
    from dynamend.explanation.explaining import explain as explain
    from dynamend.flowmap.export import export_onnx as export_onnx
    from dynamend.flowmap.export import hidden_state as hidden_state
    from dynamend.flowmap.fit import fit_flow_map as fit_flow_map
    from dynamend.flowmap.flow_map import FlowMap as FlowMap
    from dynamend.io.cluster import cluster as cluster
    from dynamend.io.read.files import open_data as open_data
    from dynamend.io.reading import Reading as Reading
    from dynamend.io.write.saving import save_data as save_data
    from dynamend.loading import load as load
    from dynamend.numerics.device import device as device
    from dynamend.workflows.generate import generate as generate

# Names load on first use, so that `dynamend --help` imports no numerical library.
_HOMES = {
    "InputError": "errors",
    "cluster": "io.cluster",
    "device": "numerics.device",
    "load": "loading",
    "fit_corrector": "correction.fit",
    "Corrector": "correction.corrector",
    "backtest": "correction.backtesting",
    "score_by_lead": "evaluation.leads",
    "fit_flow_map": "flowmap.fit",
    "FlowMap": "flowmap.flow_map",
    "export_onnx": "flowmap.export",
    "hidden_state": "flowmap.export",
    "explain": "explanation.explaining",
    "propose_sensors": "correction.sensors",
    "score": "evaluation.scoring",
    "Reading": "io.reading",
    "open_data": "io.read.files",
    "save_data": "io.write.saving",
    "generate": "workflows.generate",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dynamend' has no attribute {name!r}")
    return getattr(import_module(f"dynamend.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
