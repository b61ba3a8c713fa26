"""Gradient-boosted trees on the local predictors and position. LightGBM grows them, and arrays hold them."""

from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.correction.features.local import Rows
from dynamend.correction.models.pooling import own_bias, positions_of, with_positions, with_stations
from dynamend.correction.training import PILOT_FOLD, Fitted, Training
from dynamend.numerics.threads import in_threads
from dynamend.store.schema import storable
from dynamend.validation.splits import EACH_FIT

_DEPTH = 5
_MOST_TREES = 80
_FITTED_ROWS = 20_000
_CACHED_NODES = 2**15


@storable("boosted trees")
class BoostedTrees:
    """A sum of complete binary trees. Node i has the children 2i + 1 and 2i + 2.

    A row goes to the second if its `column` is above the `threshold`; both are (tree, node).
    """

    column: Ints
    threshold: Floats
    leaves: Floats

    @classmethod
    def of(cls, dumped: list[dict[str, Any]]) -> BoostedTrees:
        """From the `tree_info` of LightGBM's `dump_model`. Below a leaf, every row goes left."""
        inner = 2**_DEPTH - 1
        column, threshold = np.zeros((len(dumped), inner), np.int32), np.full((len(dumped), inner), np.inf)
        leaves = np.zeros((len(dumped), inner + 1))
        for tree, info in enumerate(dumped):
            waiting = [(0, info["tree_structure"])]
            for index, node in waiting:
                if index >= inner:
                    leaves[tree, index - inner] = node["leaf_value"]
                elif "leaf_value" in node:
                    waiting.append((2 * index + 1, node))
                else:
                    column[tree, index], threshold[tree, index] = node["split_feature"], node["threshold"]
                    waiting += [(2 * index + 1, node["left_child"]), (2 * index + 2, node["right_child"])]
        return cls(column, threshold, leaves)

    def __call__(self, rows: Rows, positions: Floats) -> Floats:
        table = with_positions(rows, positions)
        parts = np.array_split(table, 1 + len(table) * len(self.leaves) // _CACHED_NODES)
        return np.concatenate([self.summed(part) for part in parts]).reshape(rows.near.shape[:-1])

    def summed(self, table: Floats) -> Floats:
        trees, inner = self.column.shape
        roots, starts = inner * np.arange(trees), table.shape[1] * np.arange(len(table))[:, None]
        node = np.zeros((len(table), trees), np.intp)
        for _ in range(inner.bit_length()):
            at = node + roots
            node = 2 * node + 1 + (table.take(starts + self.column.take(at)) > self.threshold.take(at))
        return self.leaves.take(node - inner + (inner + 1) * np.arange(trees)).sum(axis=1)


def fit_trees(training: Training) -> Fitted | None:
    """The pilot fold sets the number of trees, and ends the work if they are far behind the cheaper methods."""
    import lightgbm

    folds, weights, positions = training.folds, training.weights, positions_of(training)
    table = with_positions(training.rows, positions)
    chosen = np.random.default_rng(training.seed).random(len(table)) < _FITTED_ROWS / len(table)
    settings = {
        "learning_rate": 0.12,
        "max_depth": _DEPTH,
        "num_leaves": 20,
        "min_data_in_leaf": int(np.clip(chosen.sum() // 200, 10, 50)),
        "feature_fraction": 0.3,
        "max_bin": 63,
        "seed": training.seed,
        "num_threads": 1,
        "force_col_wise": True,
        "verbosity": -1,
    }

    def grown(fold: int | None, trees: int, pilot: bool = False) -> BoostedTrees:
        trains = folds.trains(fold)
        target = training.sample.error - own_bias(training, trains)
        mean, scale = np.average(target, weights=weights), target.std() or 1.0  # its labels are float32
        data, checks = (
            lightgbm.Dataset(
                table[rows], (target[rows] - mean) / scale, weight=weights[rows], params=settings
            )
            for rows in (trains & chosen, (folds.tuning == fold) & chosen)
        )
        booster = lightgbm.train(
            settings,
            data,
            trees,
            valid_sets=[checks.set_reference(data)] if pilot else None,
            callbacks=[lightgbm.early_stopping(15, verbose=False)] if pilot else None,
        )
        found = BoostedTrees.of(booster.dump_model()["tree_info"])
        return BoostedTrees(found.column, found.threshold, scale * found.leaves + mean / len(found.leaves))

    held_out = folds.tuning == PILOT_FOLD
    if not (held_out & chosen).any():
        return None
    pilot = grown(PILOT_FOLD, _MOST_TREES, pilot=True)
    left = training.sample.error - own_bias(training, folds.trains(PILOT_FOLD))
    misses = pilot(training.rows.take(held_out), positions[held_out]) - left[held_out]
    if np.mean(weights[held_out] * misses**2) > 1.3 * training.rival:
        return None
    trees = max(len(pilot.leaves), 30)
    models = in_threads(lambda fold: pilot if fold == PILOT_FOLD else grown(fold, trees), EACH_FIT)
    shared = np.array(in_threads(lambda model: model(training.rows, positions), models))
    return with_stations(training, models, shared, f"{trees} trees of depth {_DEPTH}")
