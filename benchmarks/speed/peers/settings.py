"""Each peer's settings for each case. They were searched for with the hidden scores in view, which favours the peer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Peer:
    """`cases` gives the arguments of the module's `fit`, or a list of several to try."""

    job: str
    label: str
    module: str
    cases: dict
    unsuited: str = ""

    def tries(self, case):
        found = self.cases.get(case, [])
        return found if isinstance(found, list) else [found]


def _each(shared, **cases):
    return {
        name.replace("_", "-"): [shared | one for one in (own if isinstance(own, list) else [own])]
        for name, own in cases.items()
    }


TIDES, SEASONS = (0.5175, 1), (365.25, 182.625)
NEAR, WIDE = (-1, 0, 1), (-8, -4, -2, -1, 0, 1, 2, 4, 8)
RECENT, LONG = (0, 2, 4, 8, 16, 32), (0, 4, 8, 16, 32, 64, 128)
AT_STATIONS = {"kernel": ("exponential", 1, 0.01)}  # where nothing is asked for between them

PAPER = _each(
    {"batch": 128, "rate": 3e-3},
    oresund_future={"lags": (16, 4, 0), "periods": TIDES, "offsets": (0,), "epochs": 3},
    oresund_unseen={"lags": (16, 4, 0), "offsets": "all"},
    seoul={"lags": (0,), "offsets": (0,), "batch": 64, "rate": 3e-4, "epochs": 30},
    iberia={"periods": SEASONS, "epochs": 15},
    cavity={"published": True, "batch": 64, "rate": 1e-3, "epochs": 50, "decay": False},
    cavity_sparse=[{"lags": (16, 4, 0)}, {"published": True, "batch": 64, "rate": 1e-3, "epochs": 50, "decay": False}],
    fronts={"lags": (8, 2, 0), "offsets": WIDE, "placed": False},
)  # fmt: skip
_DEEP = {"num_leaves": 63, "max_bin": 63, "learning_rate": 0.2}
BOOSTING = _each(
    {"trees": 1600, "learning_rate": 0.05, "feature_fraction": 0.5},
    oresund_future={"lags": RECENT, "periods": TIDES, "num_leaves": 15, "feature_fraction": 1, "trees": 400},
    oresund_unseen={"lags": RECENT, "offsets": "all", "feature_fraction": 0.3},
    seoul={"lags": (0,), "num_leaves": 8, "trees": 400},
    iberia={"lags": (0, 1, 2), "offsets": NEAR, "periods": SEASONS, "differences": True},
    cavity=[{**_DEEP, "lags": (0, 2, 8), "offsets": NEAR}, {**_DEEP, "lags": (0, 4, 16, 64)}],
    cavity_sparse={**_DEEP, "lags": (0, 2, 8), "offsets": NEAR},
    fronts={**_DEEP, "lags": (0, 2, 8), "offsets": WIDE, "placed": False, "differences": True, "extra_trees": True,
            "learning_rate": 0.1},
)  # fmt: skip
RIDGE = _each(
    AT_STATIONS,
    oresund_future={"lags": LONG, "own": 1e3, "offsets": "all", "periods": TIDES},
    oresund_unseen={"lags": LONG, "own": 10, "pooled": 1, "bias": 10, "offsets": "all", "periods": TIDES},
    seoul={"lags": (0,), "own": 1e3, "pooled": 1e3},
    iberia={"lags": (0, 1, 2), "own": 1, "offsets": (-2, -1, 0, 1, 2), "periods": SEASONS},
    cavity=[
        {"lags": LONG, "own": 1e-4, "offsets": NEAR, "kernel": ("gaussian", 0.2, 1e-8)},
        {"lags": (0, 1, 2, 4, 8), "own": 1e-3, "offsets": (-8, 0, 8), "kernel": ("gaussian", 0.2, 1e-8)},
    ],
    cavity_sparse={"lags": (0, 1, 2, 4, 8), "own": 1e-3, "offsets": (-8, 0, 8), "kernel": ("matern", 0.3, 1e-4)},
    fronts={"lags": RECENT, "own": 0.01, "pooled": 100, "bias": 100, "offsets": WIDE,
            "kernel": ("gaussian", 0.1, 1e-4)},
)  # fmt: skip
KRIGING = _each(
    AT_STATIONS,
    oresund_future={},
    oresund_unseen={"kernel": ("matern", 0.3, 0.1)},
    seoul={},
    iberia={},
    cavity=[{"kernel": ("gaussian", 0.2, 1e-8)}, {"kernel": ("exponential", 0.02, 0.5)}],
    cavity_sparse={"kernel": ("exponential", 0.05, 1e-6)},
    fronts={"kernel": ("exponential", 0.02, 0.5)},
)
QUANTILES = _each(
    {**AT_STATIONS, "quantiles": 3},
    oresund_future={"quantiles": 5},
    oresund_unseen={"method": "QuantileDeltaMapping", "quantiles": 50, "kernel": ("exponential", 0.5, 1e-6)},
    seoul={"method": "QuantileDeltaMapping", "quantiles": 10},
    iberia={"group": "time.month"},
    cavity={"kernel": ("gaussian", 0.02, 0.5)},
    cavity_sparse={"kernel": ("gaussian", 0.02, 0.5)},
    fronts={"kernel": ("matern", 0.15, 1e-4)},
)
FOURIER = _each(
    {"width": 24, "rate": 1e-2},
    iberia={"lags": (0, 1, 2), "periods": SEASONS, "modes": 4, "width": 32, "batch": 16, "rate": 3e-3},
    cavity={"lags": (0, 1, 2, 4, 8, 16, 32, 64), "modes": 4, "batch": 2},
    cavity_sparse={"lags": (0, 2, 8, 32), "modes": 2, "width": 12, "batch": 4},
    fronts={"lags": (0, 1, 2, 4, 8, 16), "modes": 24, "batch": 8, "rate": 5e-3},
)

LECTURE = _each(
    {"batch": 128, "rate": 1e-2},
    lorenz_clean={},
    lorenz_coarse={},
    lorenz_noisy={},
    silverbox={"lags": 4},
    tanks={"lags": 4, "rate": 2e-3},
    pendulum={"batch": 512, "rate": 3e-2},
)
_FIELD = {"form": "field"}
SINDY = _each(
    {"form": "map", "degree": 3},
    lorenz_clean={"degree": 12, "every": 2},
    lorenz_coarse={"degree": 8},
    lorenz_noisy={**_FIELD, "degree": 2, "threshold": 0.01, "smoothing": (9, 8)},
    silverbox=[{"lags": 5}, {"lags": 4}],
    tanks={**_FIELD, "threshold": 3e-4, "alpha": 0.05, "rates": (31, 3), "smoothing": (31, 4)},
    pendulum={"lags": 2},
)
WEAK_SINDY = _each(
    {**_FIELD, "degree": 2, "threshold": 1e-3},
    lorenz_clean={"weak": (100, 8), "substeps": 2},
    lorenz_coarse={"weak": (100, 3), "substeps": 16},
    lorenz_noisy={"weak": (100, 8), "threshold": 3e-4},
    silverbox=[
        {"weak": (4000, 8), "degree": 4, "rates": (5, 4), "substeps": 2},
        {"weak": (1000, 8), "degree": 3, "rates": (5, 4), "substeps": 2},
    ],
    tanks={"weak": (200, 20), "degree": 4, "rates": (31, 3)},
    pendulum={"weak": (300, 40), "degree": 3, "threshold": 0.0},
)
RESERVOIR = _each(
    {"units": 1000, "radius": 0.0, "scaling": 0.3, "ridge": 1e-10},
    lorenz_clean={"runs": 30},
    lorenz_coarse={"units": 2000, "scaling": 2.0},
    lorenz_noisy={"units": 100, "ridge": 100.0, "runs": 30},
    silverbox={"units": 500, "radius": 0.2, "scaling": 0.03, "ridge": 1e-8, "lags": 4},
    tanks={"units": 500, "radius": 0.5, "scaling": 0.1, "ridge": 1e-6, "leak": 0.3, "lags": 2, "margin": 0.05},
    pendulum={"ridge": 1e-7, "leak": 0.1, "lags": 4},
)  # fmt: skip
NEURAL_ODE = _each(
    {"batch": 32, "rate": 1e-2},
    lorenz_clean={"window": 1, "batch": 128, "solver": "Tsit5", "width": 32},
    lorenz_coarse={"window": 1, "substeps": 6, "speed": 0.5, "rate": 3e-3},
    lorenz_noisy={"window": 20, "speed": 0.1, "solver": "Heun"},
    silverbox={"window": 30, "hidden": 3, "history": 10, "speed": 0.7, "width": 24},
    tanks={"window": 128, "batch": 16, "hidden": 1, "history": 20, "speed": 0.03, "width": 24, "solver": "Heun"},
    pendulum={"window": 20, "solver": "Heun"},
)  # fmt: skip

PEERS = {
    "paper": Peer("correct", "the paper's network, Keras", "paper", PAPER),
    "lightgbm": Peer("correct", "LightGBM", "boosting", BOOSTING),
    "ridge": Peer("correct", "ridge for each station", "ridge", RIDGE),
    "kriging": Peer("correct", "kriging of residuals", "kriging", KRIGING),
    "xsdba": Peer("correct", "quantile mapping, xsdba", "quantiles", QUANTILES),
    "fourier": Peer("correct", "Fourier neural operator", "fourier", FOURIER, unsuited="needs a grid"),
    "lecture": Peer("learn", "the lecture's network, Keras", "lecture", LECTURE),
    "sindy": Peer("learn", "PySINDy", "sindy", SINDY),
    "weak-sindy": Peer("learn", "PySINDy, weak form", "sindy", WEAK_SINDY),
    "reservoirpy": Peer("learn", "reservoirpy", "reservoir", RESERVOIR),
    "diffrax": Peer("learn", "neural ODE, diffrax", "neural_ode", NEURAL_ODE),
}
