"""The `execcritic` command."""

import io
import logging
import os
import sys
from typing import cast

import typer

from execcritic.errors import InputError, OperationalError, as_operational
from execcritic_cli import cluster, looking, operations, seat, tasks, train, work
from execcritic_cli.terminal import note

BAD_INPUT = 2
OPERATIONAL_FAILURE = 3

app = typer.Typer(
    help="One agent writes a regression test, a harness freezes it, and another agent fixes the source.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (work.demo, work.fix, work.run, work.grade):
    app.command()(command)
for look in (
    looking.show,
    looking.report,
    looking.view,
    looking.replay,
    looking.fork,
    looking.shell,
    looking.export,
):
    app.command(rich_help_panel="Logs")(look)
app.command("import", rich_help_panel="Logs")(looking.import_)
app.add_typer(tasks.app, name="tasks")
app.add_typer(seat.app, name="seat")
app.add_typer(train.app, name="train")
for operation in (*operations.COMMANDS, *cluster.COMMANDS):
    app.command(rich_help_panel="Operations")(operation)


def main() -> None:
    # gRPC otherwise reports on the terminal each connection that a stopping service closes.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        app(prog_name="execcritic")
    except Exception as error:
        if not isinstance(error, InputError | OperationalError | OSError):
            logging.exception("unexpected failure")
        bad_input = isinstance(error, InputError)
        note(f"Error: {error if bad_input else as_operational(error)}", "red")
        for line in getattr(error, "__notes__", ()):
            note(line, "")
        sys.exit(BAD_INPUT if bad_input else OPERATIONAL_FAILURE)
