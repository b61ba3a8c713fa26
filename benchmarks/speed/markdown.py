"""Tables and figures as the results page writes them."""

import math

MISSED, UNMEASURED = "**MISSED**", "not measured"


def table(header, rows):
    lines = [header, ["---"] * len(header), *([*row, *[""] * (len(header) - len(row))] for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def figure(value, digits=3):
    if value is None:
        return "–"
    if isinstance(value, str):
        return value
    if math.isnan(value):
        return "diverged"
    if math.isinf(value):
        return "∞"
    if 0 < abs(value) < 1e-3:
        return f"{value:.{digits - 1}e}".replace("e-0", "e-")
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def met(holds):
    return "met" if holds else MISSED


def absence(result):
    """Why a result has no figures, if it has none."""
    if "failed" in result:
        return f"failed: {result['failed']}"
    return None if result else UNMEASURED
