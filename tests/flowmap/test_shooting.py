"""The solver of multiple shooting."""

import numpy as np

from dynamend.flowmap.shooting.solver import GaussNewton, Products


def test_eliminating_the_starts_gives_the_step_of_the_whole_problem():
    segments, rows, states, count, rng = 5, 9, 2, 3, np.random.default_rng(0)
    table, parameters = rng.normal(size=(segments, rows, states + 1 + count)), rng.normal(size=count)
    along_starts, rest = np.split(table, [states], axis=2)
    flat, ridge, pull = rest.reshape(-1, 1 + count), 0.7, np.array([0.2, 3.0])
    problem = GaussNewton(Products(flat.T @ flat, along_starts.mT @ table), parameters, ridge, pull)

    spread = np.einsum("srk,st->srtk", along_starts, np.eye(segments)).reshape(len(flat), -1)
    prior = np.sqrt(np.r_[[ridge] * count, np.tile(pull, segments)])
    jacobian = np.vstack([np.hstack([flat[:, 1:], spread]), np.diag(prior)])
    residuals = np.r_[flat[:, 0], prior[:count] * parameters, np.zeros(segments * states)]
    change, starts = problem.step(0.0)
    np.testing.assert_allclose(np.r_[change, starts.ravel()], np.linalg.lstsq(jacobian, -residuals)[0])
