"""Equations, and how well they fit."""

from dataclasses import asdict, dataclass
from typing import Any

_ADEQUATE = 0.05  # misfit
_POOR = (
    "No short equation in these terms describes {}: read its terms as a rough fit, not as a law. Something "
    "that acts on it may be missing."
)


@dataclass(frozen=True)
class Law:
    """`left` = Σ coefficient · term, where the term "1" is a constant.

    On samples that chose neither terms nor sparsity, it `explained` this share of the left side's mean square.
    Other terms would fit about as well as the `replaceable` ones. Equations are compared by their
    `choosing_misfit`, cross-validated on the other samples. A misfit up to the `uncertainty` of the left side
    is no fault of the equation.
    """

    variable: str
    left: str
    terms: dict[str, float]
    explained: float
    replaceable: tuple[str, ...] = ()
    choosing_misfit: float = 0.0
    uncertainty: float = 0.0

    @property
    def misfit(self) -> float:
        """The root mean square of what is left, as a share of the left side's."""
        return float(max(1 - self.explained, 0) ** 0.5)

    def __str__(self) -> str:
        parts = [
            f"{'-' if value < 0 else '+'} {_product(abs(value), name)}" for name, value in self.terms.items()
        ]
        right = " ".join(parts).removeprefix("+ ") or "0"
        return f"{self.left} = {'-' + right[2:] if right.startswith('- ') else right}"


@dataclass(frozen=True)
class Explanation:
    """`explanation["x"]` is the `Law` of that variable. `notes` say what was fitted and what the symbols mean."""

    laws: tuple[Law, ...]
    samples: int
    notes: tuple[str, ...]

    def __getitem__(self, variable: str) -> Law:
        return {law.variable: law for law in self.laws}[variable]

    @property
    def cautions(self) -> list[str]:
        poor = [law.variable for law in self.laws if not law.misfit <= max(_ADEQUATE, law.uncertainty)]
        return [_POOR.format(", ".join(poor))] * bool(poor) + [
            f"In {law.left}, the data do not single out {', '.join(law.replaceable)}: other terms fit as well."
            for law in self.laws
            if law.replaceable and law.variable not in poor
        ]

    def summary(self) -> dict[str, Any]:
        laws = [{"equation": str(law), **asdict(law), "misfit": law.misfit} for law in self.laws]
        return {"equations": laws, "samples": self.samples, "notes": self.notes, "cautions": self.cautions}

    def __str__(self) -> str:
        lines = [f"{law}\n    held-out misfit {_percent(law.misfit)}" for law in self.laws]
        return "\n".join([*lines, *self.notes, *self.cautions])


def _product(value: float, name: str) -> str:
    number = f"{value:.4g}"
    return number if name == "1" else name if number == "1" else f"{number} {name}"


def _percent(share: float) -> str:
    return "under 0.001%" if share < 1e-5 else f"{share:.0%}" if share > 0.1 else f"{100 * share:.2g}%"
