"""Which parameters of a least-squares fit the data ask for."""

import numpy as np

from dynamend.arrays import Bools, Floats


def worth_keeping(normal: Floats, best: Floats, price: Floats) -> tuple[Bools, Floats, float]:
    """The parameters to keep, their new values, and the rise in cost plus the price of those kept.

    The cost is `(p - best) @ normal @ (p - best)`. Stepwise selection runs from no parameters and from all
    of them, since either can be misled by terms that resemble each other.
    """
    size = np.sqrt(np.diag(normal))
    gram, target = normal / size / size[:, None] + 1e-12 * np.eye(len(size)), best * size
    found = []
    for start in (price == 0, np.ones(len(size), bool)):
        kept = _stepwise(gram, target, price, start)
        values = np.zeros_like(target)
        values[kept] = np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept] @ target)
        found.append(
            (kept, values / size, float((values - target) @ gram @ (values - target) + price @ kept))
        )
    return min(found, key=lambda result: result[2])


def _stepwise(gram: Floats, target: Floats, price: Floats, start: Bools) -> Bools:
    table, kept = np.column_stack([gram, gram @ target]), np.zeros(len(target), bool)
    for k in np.flatnonzero(start):
        sweep(table, kept, int(k))
    for _ in range(3 * len(target)):
        worth = table[:, -1] ** 2 / np.maximum(np.diag(table), 1e-13)
        gain = np.where(kept, price - worth, worth - price)
        if not gain.max() > 1e-6:
            break
        sweep(table, kept, int(gain.argmax()))
    return kept


def sweep(table: Floats, kept: Bools, k: int) -> None:
    """Goodnight's sweep of a Gram matrix, in place: column `k` enters the regression, or leaves it."""
    pivot, column = table[k, k], table[:, k].copy()
    row = table[k] / pivot
    table -= np.outer(column, row)
    table[k], table[:, k] = row, -column / pivot
    table[k, k], kept[k] = 1 / pivot, not kept[k]
