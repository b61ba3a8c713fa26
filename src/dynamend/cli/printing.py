"""Results on stdout, as text or as JSON."""

import json
import math
from typing import Any


def show(text: object, summary: Any, as_json: bool) -> None:
    print(json.dumps(_jsonable(summary), indent=2) if as_json else text)


def _jsonable(value: Any) -> Any:
    """JSON has no NaN and no NumPy types."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
