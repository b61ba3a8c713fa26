"""Opening a saved model of either job."""

from collections.abc import Callable
from importlib import import_module
from os import PathLike
from typing import Any

from dynamend.io import model_file

_CLASS_HOMES = {
    "corrector": "dynamend.correction.daily.by_lead",
    "flow map": "dynamend.flowmap.flow_map",
    "field map": "dynamend.flowmap.gridded.field_map",
}


def load(path: str | PathLike[str], prior: Callable[..., Any] | None = None) -> Any:
    """Open a saved `Corrector` or `FlowMap`. A flow map that was fitted with a prior needs it again."""
    model = model_file.read(path, prepare=lambda kind: import_module(_CLASS_HOMES[kind]))
    return model.with_prior(prior) if hasattr(model, "with_prior") else model
