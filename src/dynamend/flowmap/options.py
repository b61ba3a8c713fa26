"""Refusing options of `learn` that do not go together, before any work."""

from dynamend.effort import check_effort
from dynamend.errors import InputError
from dynamend.flowmap.models import METHODS
from dynamend.flowmap.task import Settings
from dynamend.io.names import listed

_WIDEST = 2048


def check_options(name: str, settings: Settings) -> None:
    check_effort(settings.effort)
    if name != "auto" and name not in METHODS:
        raise InputError(f"there is no method {name!r}. Choose from: {listed(['auto', *METHODS])}.")
    if settings.prior is not None and not callable(settings.prior):
        raise InputError(
            "the prior is not a function. Pass f(t, x) or f(t, x, u), which gives the time derivative."
        )
    if settings.unknowns and settings.prior is None:
        raise InputError("--parameter, --fix and --hidden belong to --prior. Add that, or leave them out.")
    if settings.prior is not None and name not in ("auto", "prior"):
        raise InputError(f"--method {name} cannot use a prior. Leave out one of the two.")
    if settings.solver is not None and not callable(settings.solver):
        raise InputError("the solver is not a function. Pass step(x), which gives the state one step later.")
    if settings.solver is not None and settings.prior is not None:
        raise InputError("a model takes a prior or a solver, not both. Leave out one of the two.")
    if settings.solver is not None and name != "auto":
        raise InputError(f"--method {name} cannot use a solver. Leave out one of the two.")
    if name != "lecture" and (settings.activations or settings.epochs):
        raise InputError(
            "--activations and --epochs belong to --method lecture. Add that, or leave them out."
        )
    if settings.widths and name not in ("lecture", "network", "neural-field"):
        raise InputError(
            "--widths belongs to --method lecture, network or neural-field. Add one, or leave it out."
        )
    if not all(1 <= width <= _WIDEST for width in settings.widths):
        raise InputError(f"--widths: each must be from 1 to {_WIDEST}.")
    if settings.seed < 0 or (settings.epochs is not None and settings.epochs < 1):
        raise InputError("--seed cannot be negative, and --epochs must be 1 or more.")
