"""One run as a correction meets it, with names, units and calendars resolved."""

from collections.abc import Callable
from dataclasses import dataclass, field

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.observations import Observations


@dataclass(frozen=True)
class Case:
    """`fields` holds the variables to correct and the predictors, all on one calendar.

    `observations` is keyed by the simulated variable that each one measures. `units_unconfirmed` lists the
    variables for which a side states no units, so that nothing could be converted, and `units_declared` those
    for which the user gave both. `statistics` says what the values were found to be, keyed as that option is.
    `pairs` maps each corrected variable to its name in the observations. For a fitted model, `present` says which
    of its sites a field has, if not just those. Forecasts know when each valid time was `issued`.
    """

    fields: dict[str, Field]
    observations: dict[str, Observations]
    units_unconfirmed: frozenset[str] = field(default_factory=frozenset)
    pairs: dict[str, str] = field(default_factory=dict)
    present: dict[str, Ints | None] = field(default_factory=dict)
    issued: Callable[[Floats], Floats] | None = None
    units_declared: frozenset[str] = field(default_factory=frozenset)
    statistics: dict[str, str] = field(default_factory=dict)
