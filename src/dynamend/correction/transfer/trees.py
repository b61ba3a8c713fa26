"""Gradient-boosted trees on a table of predictors, for thresholds that a smooth kernel rounds off."""

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.correction.models.trees import BoostedTrees
from dynamend.correction.transfer.regression import Learned, Scaling, in_chunks
from dynamend.store.schema import storable
from dynamend.validation.runs import RunSplits

FEWEST_ROWS = 2000  # below this the process is exact, or nearly
_TREES = 100
_SETTINGS = {"learning_rate": 0.12, "max_depth": 5, "feature_fraction": 0.5, "max_bin": 63, "verbosity": -1}


@storable("table trees")
class TableTrees:
    scaling: Scaling
    trees: BoostedTrees
    size: float

    def __call__(self, table: Floats) -> Floats:
        return self.size * in_chunks(self.trees.summed, self.scaling(table))[:, None]


def fit_trees(scaling: Scaling, table: Floats, error: Floats, splits: RunSplits) -> Learned:
    import lightgbm

    scaled, size, held_out = scaling(table), float(error.std()) or 1.0, np.empty((len(splits.rows), 1))
    settings = _SETTINGS | {"num_threads": 1, "force_col_wise": True}

    def grown(rows: Bools | slice) -> lightgbm.Booster:
        return lightgbm.train(
            settings, lightgbm.Dataset(scaled[rows], error[rows] / size, params=settings), _TREES
        )

    for out, at in splits:
        held_out[at, 0] = size * np.asarray(grown(~out).predict(scaled[out], num_threads=1))
    trees = BoostedTrees.of(grown(slice(None)).dump_model()["tree_info"])
    return Learned(TableTrees(scaling, trees, size), held_out, ["trees"])
