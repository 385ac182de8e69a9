"""Real Apache Kafka on this machine: one KRaft node on loopback, SCRAM, and nothing allowed by default."""

import asyncio
import os
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from execcritic.errors import OperationalError, require_space
from execcritic.files import remove
from execcritic.settings import Settings
from execcritic.stack import downloads, processes

ADMIN = "admin"
PARTITIONS = 4

_JVM = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Dlog4j2.level=WARN")
_SCRAM = "SCRAM-SHA-512"


async def start(
    folder: Path,
    properties: Mapping[str, object],
    passwords: Mapping[str, str],
    settings: Settings,
    die_with_parent: bool,
    cluster_id: str | None = None,
) -> processes.Child:
    """Starts a node in `folder`. The first time, it formats the storage with `passwords` as the users."""
    jars, program = await asyncio.gather(
        asyncio.to_thread(downloads.kafka_jars, settings), asyncio.to_thread(downloads.java, settings)
    )
    java = [str(program), *_JVM, "-Djava.io.tmpdir=tmp"]
    classpath = os.pathsep.join(map(str, jars))
    env = {"CLASSPATH": classpath, "PATH": os.environ.get("PATH", os.defpath), "LANG": "C.UTF-8"}
    (folder / "kafka.properties").write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    remove(folder / "tmp")
    (folder / "tmp").mkdir()
    if not (folder / "formatted").exists():
        await _format(folder, java, env, passwords, cluster_id or uuid.uuid4().hex[:22])
    return processes.start(
        [*java, "kafka.Kafka", "kafka.properties"], env, folder / "kafka.log", die_with_parent
    )


async def _format(
    folder: Path, java: Sequence[str], env: Mapping[str, str], passwords: Mapping[str, str], cluster_id: str
) -> None:
    remove(folder / "data")
    users = [
        f"--add-scram={_SCRAM}=[name={user},password={password}]" for user, password in passwords.items()
    ]
    arguments = ["kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", "kafka.properties", *users]
    # Passwords go by file, because anyone on the machine can read a command line.
    (folder / "format.args").write_text("\n".join(arguments))
    if await processes.run([*java, "@format.args"], env, log := folder / "format.log"):
        require_space(folder)
        raise OperationalError(f"Kafka could not format its storage: {processes.tail_of(log)}")
    (folder / "format.args").rename(folder / "formatted")


def single_node(client: str, controller: str, password: str) -> dict[str, object]:
    """Returns the properties of a cluster of one. Its addresses may differ from one start to the next."""
    login = f'required username="{ADMIN}" password="{password}"'
    security = "org.apache.kafka.common.security"
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "log.dirs": "data",
        "controller.quorum.voters": f"1@{controller}",
        "listeners": f"CLIENT://{client},CONTROLLER://{controller}",
        "advertised.listeners": f"CLIENT://{client},CONTROLLER://{controller}",
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "CLIENT",
        "listener.security.protocol.map": "CLIENT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "false",
        "super.users": f"User:{ADMIN}",
        "sasl.enabled.mechanisms": _SCRAM,
        "sasl.mechanism.inter.broker.protocol": _SCRAM,
        "listener.name.client.scram-sha-512.sasl.jaas.config": f"{security}.scram.ScramLoginModule {login};",
        # SCRAM's credentials live in the controller's own log, so it cannot use them to start.
        "sasl.mechanism.controller.protocol": "PLAIN",
        "listener.name.controller.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.controller.plain.sasl.jaas.config": (
            f'{security}.plain.PlainLoginModule {login} user_{ADMIN}="{password}";'
        ),
        "auto.create.topics.enable": "false",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        # A group whose offsets expired would read every episode again.
        "offsets.retention.minutes": 10 * 365 * 24 * 60,
        "group.initial.rebalance.delay.ms": 0,
        # After a kill, the controller refuses the new broker until the old one's session has run out.
        "broker.session.timeout.ms": 6000,
        "broker.heartbeat.interval.ms": 500,
        "log.cleaner.dedupe.buffer.size": 2 << 20,
    }
