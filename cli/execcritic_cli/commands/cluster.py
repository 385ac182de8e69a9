"""The commands for a harness that stays up. Each imports what it needs when it runs."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from execcritic.errors import InputError
from execcritic.logs.store import States
from execcritic_cli.commands import options as o
from execcritic_cli.render.terminal import say


def status(
    context: typer.Context,
    log: Annotated[Path | None, typer.Argument(metavar="[LOG]", help="A run's folder.")] = None,
    cluster: o.Cluster = None,
    config: o.Config = None,
) -> None:
    """Say how far a run has come, or without LOG how busy the harness is."""
    from execcritic.client import detached

    settings = o.settings_of(context)
    say(asyncio.run(detached.status(log, settings) if log else detached.load(settings)))


def fetch(
    context: typer.Context,
    log: o.Log,
    wait: Annotated[bool, typer.Option("--wait", help="Go on until every episode has finished.")] = False,
    run_id: Annotated[
        str, typer.Option("--run", metavar="ID", help="Fetch this run into a new folder.", show_default=False)
    ] = "",
    cluster: o.Cluster = None,
    config: o.Config = None,
) -> None:
    """Bring a run's rollout log and results up to date."""
    from execcritic.client import detached
    from execcritic_cli.commands import run

    settings = o.settings_of(context)
    rollouts = asyncio.run(detached.fetch(log, settings, wait, run_id))
    say(detached.tally(rollouts.values()))
    if wait:
        run.conclude(States(rollouts, rollouts), log, settings)


def cancel(
    context: typer.Context,
    log: o.Log,
    episode: o.Episode = None,
    cluster: o.Cluster = None,
    config: o.Config = None,
) -> None:
    """End a run's open episodes, or one of them. They are masked, and what has finished is kept."""
    from execcritic.client import detached

    say(f"Episodes cancelled: {asyncio.run(detached.cancel(log, episode, o.settings_of(context)))}")


def provision(
    context: typer.Context,
    partitions: Annotated[
        int, typer.Option(metavar="N", min=1, max=10_000, help="The most replicas that a service can use.")
    ] = 12,
    replicas: Annotated[
        int, typer.Option(metavar="N", min=1, max=99, help="Brokers that hold each event.")
    ] = 3,
    config: o.Config = None,
) -> None:
    """Make the topics and ACLs in your own Kafka, as the admin whom the `kafka` settings name."""
    from execcritic.bus.provision import provision_cluster

    kafka = o.settings_of(context).kafka
    if not (kafka.bootstrap and kafka.user):
        raise InputError(
            "this needs an admin's login. Set EXECCRITIC_KAFKA__BOOTSTRAP, EXECCRITIC_KAFKA__USER "
            "and EXECCRITIC_KAFKA__PASSWORD."
        )
    say(
        f"The topics and ACLs are in place. New topics: {len(provision_cluster(kafka, partitions, replicas))}"
    )


def archive(
    context: typer.Context,
    url: Annotated[
        str, typer.Argument(metavar="URL", help="A folder, or an fsspec URL such as s3://bucket/logs.")
    ],
    once: Annotated[bool, typer.Option("--once", help="Stop when all that has happened is saved.")] = False,
    cluster: o.Cluster = None,
    config: o.Config = None,
) -> None:
    """Keep a rollout log of every run of a cluster."""
    from execcritic.client import archive as archiving

    asyncio.run(archiving.archive(url, o.settings_of(context), once))


COMMANDS: tuple[Callable[..., None], ...] = (status, fetch, cancel, provision, archive)
