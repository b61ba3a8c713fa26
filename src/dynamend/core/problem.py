"""Everything a correction is fitted on, with names, units and calendars resolved."""

from dataclasses import dataclass, field

from dynamend.core.field import Field
from dynamend.core.observations import Observations


@dataclass(frozen=True)
class Problem:
    """`fields` holds the variables to correct and the predictors, all on one calendar.

    `observations` is keyed by the simulated variable that each one measures. `units_unconfirmed` lists the
    variables for which a side declared no units, so that nothing could be converted. `pairs` maps each
    corrected variable to its name in the observations.
    """

    fields: dict[str, Field]
    observations: dict[str, Observations]
    units_unconfirmed: frozenset[str] = field(default_factory=frozenset)
    pairs: dict[str, str] = field(default_factory=dict)
