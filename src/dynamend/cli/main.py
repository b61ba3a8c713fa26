"""The `dynamend` command. Verbs import what they need when they run, so that start-up is quick."""

import gc
import logging
import sys

import typer

from dynamend.cli.correct import apply, correct
from dynamend.cli.daily import backtest, update
from dynamend.cli.demo import demo
from dynamend.cli.explain import explain
from dynamend.cli.export import export
from dynamend.cli.generate import generate
from dynamend.cli.info import info
from dynamend.cli.learn import forecast, learn
from dynamend.cli.reproduce import reproduce
from dynamend.cli.score import score
from dynamend.cli.sensors import sensors
from dynamend.errors import InputError
from dynamend.progress import log

app = typer.Typer(
    help="Close the gap between a simulation and what was measured.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(correct)
app.command()(apply)
app.command()(update)
app.command()(backtest)
app.command()(score)
app.command()(demo)
app.command()(generate)
app.command()(reproduce)
app.command()(learn)
app.command()(forecast)
app.command()(explain)
app.command()(sensors)
app.command()(export)
app.command()(info)


def main() -> None:
    # Imports make many lasting objects, which the collector would visit again and again.
    gc.set_threshold(20_000)
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        app()
    except InputError as error:
        print(f"dynamend: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # nor need it visit them on the way out
