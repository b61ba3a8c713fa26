"""Format 1 named each record after its class. These are the tags of those that kept their meaning."""

from dataclasses import replace
from typing import Any

import numpy as np

from dynamend.store.schema import RECORDS

_TAGS = {
    "Analysis": "analysis",
    "Bend": "bent term",
    "Bumps": "landmarks",
    "Calibration": "forecast calibration",
    "Candidate": "candidate",
    "Coordinates": "regression coordinates",
    "DelayMap": "delay map",
    "Divergence": "conserved divergence",
    "Dressing": "dressing",
    "Dynamics": "state-space dynamics",
    "Equation": "equation",
    "Expected": "expected field",
    "Extent": "extent",
    "FieldMap": "field map",
    "FlowMap": "flow map",
    "FlowSkill": "forecast skill",
    "Force": "periodic force",
    "Forecast": "forecast",
    "GriddedTrajectories": "gridded trajectories",
    "Hierarchy": "hierarchy",
    "IncrementMap": "increment map",
    "Integral": "conserved integral",
    "Kernel": "matern kernel",
    "KernelError": "kernel function",
    "Landscape": "kernel space",
    "Layer": "layer",
    "LectureNetwork": "lecture network",
    "Limits": "limits",
    "LinearError": "linear function",
    "Memory": "filter memory",
    "ModalStepper": "modal stepper",
    "Modes": "field modes",
    "NetworkError": "network function",
    "Observations": "observations",
    "Observed": "observed stepper",
    "PaperCorrection": "paper correction",
    "PaperModel": "paper network",
    "Patches": "patches",
    "Points": "points",
    "Prior": "prior",
    "Regression": "polynomial regression",
    "Residuals": "residuals",
    "Run": "run",
    "Scaling": "state-space scaling",
    "Schema": "trajectory schema",
    "Sites": "sites",
    "Stage": "checkpoint",
    "State": "state",
    "StateSpaceStepper": "state-space stepper",
    "StencilMap": "stencil map",
    "StencilStage": "stencil stage",
    "Track": "track",
    "Trajectories": "trajectories",
    "VectorField": "vector field",
}
_RENAMED = {"Track": {"stages": "checkpoints"}}
_RENAMED_IN_ALL = {"wobble": "process_noise"}


def record(name: str, fields: dict[str, Any]) -> Any:
    if name == "Observations" and (window := fields.pop("window", None)):
        half = np.full(len(fields["values"]), (window[1] - window[0]) / 2)
        fields["points"] = replace(fields["points"], times=fields["points"].times + window[0] + half)
        fields["spans"] = RECORDS["spans"]("mean", -half, half)
    renamed = _RENAMED_IN_ALL | _RENAMED.get(name, {})
    return RECORDS[_TAGS[name]](**{renamed.get(key, key): value for key, value in fields.items()})
