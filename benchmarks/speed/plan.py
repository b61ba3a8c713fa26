"""Every measurement by name, those that a target needs first."""

import json
import sys
from functools import partial

from benchmarks.speed import large_grid, processes, verbs
from benchmarks.speed.peers.settings import PEERS
from benchmarks.speed.problems import CASES
from benchmarks.speed.race import Race, key


def measurements(work, data, results, cut):
    plan = {"fixed": partial(verbs.fixed_costs, work), "grid": partial(large_grid.measure, work / "grid")}
    for backend in ("jax", "tensorflow"):
        plan[f"throughput/{backend}"] = partial(_printed, "benchmarks.paper_network", KERAS_BACKEND=backend)
    plan["rollouts"] = partial(_printed, "benchmarks.speed.rollouts")
    races = [Race(case, work, data, results, cut) for case in CASES if data or not case.record]
    for race in races:
        for effort in ("normal", "quick", "thorough"):
            plan[key(race.case, f"dynamend/{effort}")] = partial(race.dynamend, effort)
        for name, peer in PEERS.items():
            if peer.tries(race.case.name):
                plan[key(race.case, name)] = partial(race.peer, name)
    for size in verbs.SIZES:
        plan[f"verbs/{size}/command"] = partial(verbs.as_commands, work, size)
        plan[f"verbs/{size}/call"] = partial(verbs.as_calls, work, size)
    return plan | {key(race.case, "dynamend/warm"): race.warm for race in races}


def _printed(module, **variables):
    done = processes.run([sys.executable, "-m", module], processes.ROOT, 400, **variables)
    return json.loads(done.printed.splitlines()[-1])
