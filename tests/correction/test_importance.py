import numpy as np
import pandas as pd
import pytest

import dynamend as dm
from dynamend.core.matching import match
from dynamend.correction.importance import importance


def shares_of(run, seen):
    corrector = dm.fit_corrector(run, seen, method="regression")
    application = corrector.estimates(run, observations=seen)[0][1].applications["h"]
    return importance(application, match(application.field, application.observations)).shares


@pytest.mark.parametrize("steady", [False, True])
def test_each_predictor_gets_its_planted_share(steady):
    rng = np.random.default_rng(0)
    where = {"x": rng.random(300), "y": rng.random(300)} if steady else {"time": np.arange(300.0)}
    run = pd.DataFrame(where | {name: rng.normal(size=300) for name in ("h", "wind", "heat", "idle")})
    error = 4 * run.wind - 3 * run.heat + rng.normal(0, 0.1, 300)
    shares = shares_of(run.assign(wind=run.wind + 100), run[[*where]].assign(h=run.h + error)[:100])
    wind, heat = np.sqrt([np.var(4 * run.wind[:100]), np.var(3 * run.heat[:100])] / np.mean(error[:100] ** 2))
    assert shares == pytest.approx({"wind": wind, "heat": heat, "idle": 0, "h": 0}, abs=0.06)
