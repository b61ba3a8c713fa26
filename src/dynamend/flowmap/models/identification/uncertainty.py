"""Standard errors, and what the data cannot tell apart. Parameters are measured in units of their own size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from dynamend.arrays import Bools, Floats
from dynamend.flowmap.parameters import Parameters
from dynamend.io.names import listed

RESOLVED = 1e-6  # of the largest singular value; finite differences blur any below it
_INVOLVED = 1e-3  # a parameter's part in a direction
BEFORE = "The values were fitted before any learned correction, which does not change them."
INCOMPLETE = (
    "The equation does not explain the record up to white noise. If a term is missing, the values make up for it,"
    " and may be off by more than their errors."
)


class Directions(NamedTuple):
    """The singular values of a Jacobian of standardised residuals, and its right singular vectors as rows."""

    strengths: Floats
    vectors: Floats

    @classmethod
    def of(cls, jacobian: Floats) -> Directions:
        padded = np.vstack([jacobian, np.zeros((jacobian.shape[1],) * 2)])
        return cls(*np.linalg.svd(np.linalg.qr(padded, "r"))[1:])

    @property
    def resolved(self) -> Bools:
        return self.strengths > RESOLVED * self.strengths.max(initial=0)

    @property
    def weak(self) -> Bools:
        """Along these, the parameters could change by their own size unnoticed."""
        return ~self.resolved | (self.strengths < 1)

    def inverse(self, among: Bools) -> Floats:
        """Of the normal matrix, within these directions."""
        scaled = self.vectors[among] / self.strengths[among, None]
        return scaled.T @ scaled


def with_errors(
    parameters: Parameters, directions: Directions, variances: Floats, others: Sequence[str] = ()
) -> Parameters:
    """`variances` hold within the resolved directions. `others` name any unknowns after the free parameters."""
    names = [*(each.name for each in parameters.free), *others]
    null, weak = directions.vectors[~directions.resolved], directions.vectors[directions.weak]
    unbounded = np.linalg.norm(null, axis=0) > _INVOLVED
    doubtful = unbounded | (variances > 1)
    # A weak direction ties together all the parameters whose variance is mostly due to it.
    firm, whole = (np.diag(directions.inverse(among)) for among in (~directions.weak, directions.resolved))
    tied = unbounded | (2 * firm < whole)
    links = (np.abs(weak.T @ weak) > _INVOLVED) & np.outer(tied, tied)
    groups = scipy.sparse.csgraph.connected_components(links)[1]
    errors, notes, count = np.sqrt(variances), [], len(parameters.free)
    for group in dict.fromkeys(groups[:count].tolist()):
        members = groups == group
        lost = members & doubtful
        if not lost.any() or (members.sum() == 1 and not unbounded[members].any()):
            continue
        errors[lost] = np.inf
        notes.append(_undetermined(list(dict.fromkeys(np.array(names)[members]))))
    return parameters.with_vector(errors[:count] * parameters.sizes, "error").noting(*notes)


def _undetermined(names: list[str]) -> str:
    if len(names) == 1:
        return f"The data do not determine {names[0]}. Set it with --fix."
    return (
        f"The data cannot tell {listed(names[:-1])} and {names[-1]} apart: other values fit as well. Set one that you"
        " know with --fix."
    )
