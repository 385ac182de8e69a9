"""`execcritic seat`: an outside agent or a person plays one role."""

import typer

app = typer.Typer(help="Play the test agent or the repair agent yourself.", no_args_is_help=True)
