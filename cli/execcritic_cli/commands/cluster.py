"""`provision` and `archive`, for a cluster's operator. Each imports what it needs when it runs."""

import asyncio
from collections.abc import Callable
from typing import Annotated

import typer

from execcritic.errors import InputError
from execcritic_cli.commands import options as o
from execcritic_cli.render.terminal import say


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
    from execcritic.client.archive import archive

    asyncio.run(archive(url, o.settings_of(context), once))


COMMANDS: tuple[Callable[..., None], ...] = (provision, archive)
