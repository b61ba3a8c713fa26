"""The methods of correction. Each is a function from `Training` to `Fitted`, or to None if it does not apply."""

from collections.abc import Callable

from dynamend.correction.methods.bias import fit_bias
from dynamend.correction.methods.dynamics import fit_dynamics
from dynamend.correction.methods.kernel import fit_kernel_regression
from dynamend.correction.methods.modal import fit_modal
from dynamend.correction.methods.network import fit_network
from dynamend.correction.methods.quantile import fit_quantile
from dynamend.correction.methods.regression import fit_regression
from dynamend.correction.training import Fitted, Training

METHODS: dict[str, Callable[[Training], Fitted | None]] = {
    "bias": fit_bias,
    "modal": fit_modal,
    "dynamics": fit_dynamics,
    "regression": fit_regression,
    "kernel": fit_kernel_regression,
    "network": fit_network,
    "quantile": fit_quantile,
}
# The cheap ones go first, so that the costly ones can give up when they fall far behind.
BLENDED = ("bias", "modal", "dynamics", "regression", "kernel", "network")
QUICK = ("bias", "modal", "regression")
NON_LINEAR = ("kernel", "network")
FOR_ONE_RUN = ("dynamics",)
LOCAL = ("regression", *NON_LINEAR)
