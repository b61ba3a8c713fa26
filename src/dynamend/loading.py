"""Opening a saved model of either job."""

from collections.abc import Callable
from importlib import import_module
from os import PathLike
from typing import Any

from dynamend.store import archive, format1

_RECORD_HOMES = {
    "corrector": "dynamend.migration.correctors",
    "flow map": "dynamend.flowmap.flow_map",
    "field map": "dynamend.flowmap.field_map",
}


def load(
    path: str | PathLike[str],
    prior: Callable[..., Any] | None = None,
    solver: Callable[..., Any] | None = None,
) -> Any:
    """Open a saved `Corrector` or `FlowMap`. A flow map that was fitted with a prior or a solver needs it again."""
    migrations: dict[str, Callable[..., Any]] = {}

    def prepare(kind: str) -> None:
        migrations.update(getattr(import_module(_RECORD_HOMES[kind]), "FORMAT_1", {}))

    def migrate(name: str, fields: dict[str, Any]) -> Any:
        return migrations[name](**fields) if name in migrations else format1.record(name, fields)

    model = archive.read(path, prepare, migrate)
    return model.with_prior(prior).with_solver(solver) if hasattr(model, "with_prior") else model
