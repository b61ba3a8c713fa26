import os
import resource
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from planted import measured, rmse, stations, weather

import dynamend as dm
from dynamend.core import frames
from dynamend.correction import size

SIMULATION = weather(200).to_dataset().isel(lat=slice(None, None, -1)).transpose("lat", "time", "lon")
OBSERVED = measured(1.3 * SIMULATION.h + 0.3 * weather(200, seed=3), noise=0.02)


@pytest.fixture(scope="module")
def corrector():
    return dm.fit_corrector(SIMULATION, OBSERVED, method="regression")


@pytest.mark.parametrize("smooth", [False, True])
def test_dask_input_stays_lazy_and_any_chunking_gives_the_same(corrector, smooth, monkeypatch):
    eager = corrector.apply(SIMULATION, observations=OBSERVED, smooth=smooth)
    monkeypatch.setattr(frames, "BLOCK_VALUES", 5000)
    frames_read = []

    def counted(block):
        frames_read.append(block.shape[1])
        return block

    lazy = SIMULATION.chunk(time=7)
    lazy["h"].data = lazy.h.data.map_blocks(counted, meta=np.empty((0, 0, 0)))
    corrected = corrector.apply(lazy, observations=OBSERVED, smooth=smooth)
    assert corrected.h_std.chunks
    assert sum(frames_read) <= 4 * 7  # only the chunks that the checks of codes and units look at
    xr.testing.assert_allclose(corrected.compute(), eager, atol=1e-5)


def test_a_cluster_gives_the_same_although_a_worker_is_killed(corrector, tmp_path, monkeypatch):
    SIMULATION.to_netcdf(tmp_path / "simulation.nc")
    monkeypatch.setattr(frames, "BLOCK_VALUES", 2400)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as watcher:
        victim, killed = next(iter(watcher.run(os.getpid).values())), []

        def kill_midway():
            for _ in range(12_000):
                tasks = list(cluster.scheduler.tasks.values())
                if any("_carry" in str(task.key) and task.state == "memory" for task in tasks):
                    os.kill(victim, signal.SIGKILL)
                    killed.append(not (tmp_path / "out.zarr").exists())
                    break
                time.sleep(0.005)

        threading.Thread(target=kill_midway, daemon=True).start()
        with dm.cluster(cluster.scheduler_address):
            fitted = dm.fit_corrector(tmp_path / "simulation.nc", OBSERVED, method="regression")
            fitted.write(tmp_path / "out.zarr", tmp_path / "simulation.nc", observations=OBSERVED)
    assert killed == [True]
    written = xr.load_dataset(tmp_path / "out.zarr", engine="zarr")
    xr.testing.assert_allclose(written, corrector.apply(SIMULATION, observations=OBSERVED), atol=1e-3)


def test_a_kill_while_writing_leaves_the_earlier_file_whole(tmp_path):
    (tmp_path / "out.nc").write_text("earlier")
    script = (
        "import os, sys\nfrom dynamend.store.atomic import atomic\n"
        "with atomic(sys.argv[1]) as scratch:\n    scratch.write_text('half')\n    os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "out.nc"]).returncode == -9
    assert (tmp_path / "out.nc").read_text() == "earlier"


@pytest.mark.parametrize("name", ["out.nc", "out.csv", "model.dyn"])
def test_a_write_that_runs_out_of_room_leaves_the_earlier_file_whole(corrector, tmp_path, name):
    (tmp_path / name).write_text("earlier")
    write = corrector.save if name.endswith(".dyn") else partial(corrector.write, simulation=SIMULATION)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises((dm.InputError, OSError)):
            write(tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_input_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(size, "MOST_SITES", 100)
    with pytest.raises(dm.InputError, match="120 sites, and the limit is 100"):
        dm.fit_corrector(SIMULATION, OBSERVED)


def test_a_thinned_record_of_many_stations_still_corrects(monkeypatch):
    monkeypatch.setattr(size, "FITTED_OBSERVATIONS", 80_000)
    observed = measured(1.3 * SIMULATION.h, stations(900), noise=0.05)
    fitted = dm.fit_corrector(SIMULATION, observed, method="modal")
    assert fitted.evidence["h"].observations == len(observed)
    assert rmse(fitted.apply(SIMULATION).h, 1.3 * SIMULATION.h) < 0.01
