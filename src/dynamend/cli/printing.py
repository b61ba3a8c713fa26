"""Results on stdout, as text or as JSON."""

import json
import math
import sys
from typing import Any


def show(text: object, summary: Any, as_json: bool) -> None:
    result = json.dumps(_jsonable(summary), indent=2) if as_json else str(text)
    encoding = sys.stdout.encoding or "utf-8"
    print(
        result.encode(encoding, "backslashreplace").decode(encoding)
    )  # a terminal may lack a station's letters


def _jsonable(value: Any) -> Any:
    """JSON has no NaN and no NumPy types."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
