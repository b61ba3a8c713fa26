"""Measure, saving each result as it comes, and then write the tables and the plot."""

import argparse
import json
import time
import traceback
from datetime import UTC, datetime
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.speed import plan, plot, processes, tables
from dynamend.store.atomic import atomic


def arguments():
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of public records")
    parser.add_argument(
        "--only", nargs="*", default=[""], help="the names to measure start so; * matches anything"
    )
    parser.add_argument("--resume", action="store_true", help="measure only what is missing or failed")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start nothing after this long")
    parser.add_argument(
        "--cut", type=float, help="allow iterative peers only these seconds, to check a set-up"
    )
    parser.add_argument("--work", type=Path, default=processes.ROOT / ".bench", help="for inputs and results")
    parser.add_argument(
        "--pages", type=Path, default=processes.ROOT / "docs", help="for the tables and the plot"
    )
    return parser.parse_args()


def attempt(measure):
    began = time.perf_counter()
    try:
        result = measure()
    except processes.Failed as failure:
        result = {"failed": str(failure)}
    except Exception as error:  # one fault must not cost an hour's run
        traceback.print_exc()
        result = {"failed": type(error).__name__}
    return result | {"took": time.perf_counter() - began, "day": f"{datetime.now(UTC):%Y-%m-%d}"}


def main(options):
    began, file = time.perf_counter(), options.work / "results.json"
    options.work.mkdir(parents=True, exist_ok=True)
    results = json.loads(file.read_text()) if file.exists() else {}
    for name, measure in plan.measurements(options.work, options.data, results, options.cut).items():
        done = name in results and "failed" not in results[name]
        if (options.resume and done) or not any(fnmatch(name, f"{start}*") for start in options.only):
            continue
        minutes = (time.perf_counter() - began) / 60
        if minutes > options.minutes:
            print(f"{name}: out of time")
            continue
        result = results[name] = attempt(measure)
        print(
            f"{minutes:4.1f} min  {name}: {result.get('failed', 'done')}, {result['took']:.0f} s", flush=True
        )
        with atomic(file) as scratch:
            scratch.write_text(json.dumps(results, indent=1))
    (options.pages / "images").mkdir(parents=True, exist_ok=True)
    (options.pages / "speed-results.md").write_text(tables.page(results), encoding="utf-8")
    plot.figure(results).savefig(options.pages / "images/speed.png", dpi=100)


main(arguments())
