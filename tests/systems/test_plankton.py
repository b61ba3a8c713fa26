import numpy as np
import pytest

from dynamend.systems import plankton


def test_a_wave_about_coexistence_diffuses_as_five_point_differences_say():
    steady = plankton.coexistence() * np.ones((16, 16))
    assert plankton.rate(steady) == pytest.approx(0, abs=1e-14)
    phases = 2 * np.pi * np.arange(16) / 16
    wave, spacing = 1e-7 * np.cos(phases[:, None] + 3 * phases), plankton.LENGTH / 16
    diffusion = plankton.rate(steady + wave) - plankton.rate(steady + 1e-7) * wave / 1e-7
    decay = 4 * (np.sin(np.pi / 16) ** 2 + np.sin(3 * np.pi / 16) ** 2) / spacing**2
    assert diffusion == pytest.approx(-decay * np.stack([wave, plankton.MOBILITY * wave]), abs=1e-12)


def test_the_fine_grid_takes_nearly_the_longest_stable_step(monkeypatch):
    start = plankton.coexistence() + 1e-9 * np.random.default_rng(0).normal(size=(2, 128, 128))
    assert plankton.run(start, 3)[-1].std(axis=(1, 2)).max() < 1e-9
    fewer = plankton.substeps(128) - 3
    monkeypatch.setattr(plankton, "substeps", lambda cells: fewer)
    assert plankton.run(start, 3)[-1].std(axis=(1, 2)).max() > 1e-6
