"""Real Apache Kafka on this machine: one KRaft node on loopback, SCRAM, and nothing allowed by default."""

import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from execcritic.errors import OperationalError, require_space
from execcritic.files import remove
from execcritic.settings import Settings
from execcritic.stack import downloads, processes

ADMIN = "admin"
PARTITIONS = 4

_JVM = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Dlog4j2.level=WARN")
_SCRAM = "SCRAM-SHA-512"


@dataclass(frozen=True)
class Quorum:
    """Nodes that form one cluster, by their controllers' addresses."""

    cluster_id: str
    controllers: Sequence[str]


def start(
    folder: Path,
    addresses: tuple[str, str],
    passwords: Mapping[str, str],
    settings: Settings,
    die_with_parent: bool,
    quorum: Quorum | None = None,
) -> processes.Child:
    """`addresses` are the clients' and the controller's. They may differ from one start to the next."""
    classpath = os.pathsep.join(map(str, downloads.kafka_jars(settings)))
    java = [str(downloads.java(settings)), *_JVM, "-Djava.io.tmpdir=tmp"]
    env = {"CLASSPATH": classpath, "PATH": os.environ.get("PATH", os.defpath), "LANG": "C.UTF-8"}
    quorum = quorum or Quorum(uuid.uuid4().hex[:22], [addresses[1]])
    properties = _properties(*addresses, quorum.controllers, passwords[ADMIN])
    (folder / "kafka.properties").write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    remove(folder / "tmp")
    (folder / "tmp").mkdir()
    if not (folder / "formatted").exists():
        _format(folder, java, env, passwords, quorum.cluster_id)
    return processes.start(
        [*java, "kafka.Kafka", "kafka.properties"], env, folder / "kafka.log", die_with_parent
    )


def _format(
    folder: Path, java: Sequence[str], env: Mapping[str, str], passwords: Mapping[str, str], cluster_id: str
) -> None:
    remove(folder / "data")
    users = [
        f"--add-scram={_SCRAM}=[name={user},password={password}]" for user, password in passwords.items()
    ]
    arguments = [
        "kafka.tools.StorageTool",
        "format",
        "-t",
        cluster_id,
        "-c",
        "kafka.properties",
        *users,
    ]
    # Passwords go by file, because anyone on the machine can read a command line.
    (folder / "format.args").write_text("\n".join(arguments))
    tool = processes.start([*java, "@format.args"], env, folder / "format.log", die_with_parent=True)
    if (process := tool.process()) is None or process.wait() != 0:
        require_space(folder)
        raise OperationalError(f"Kafka could not format its storage: {tool.log_tail()}")
    (folder / "format.args").rename(folder / "formatted")


def _properties(client: str, controller: str, voters: Sequence[str], password: str) -> dict[str, object]:
    login = f'required username="{ADMIN}" password="{password}"'
    security = "org.apache.kafka.common.security"
    return {
        "process.roles": "broker,controller",
        "node.id": voters.index(controller) + 1,
        "log.dirs": "data",
        "controller.quorum.voters": ",".join(f"{number}@{voter}" for number, voter in enumerate(voters, 1)),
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
        "offsets.topic.replication.factor": len(voters),
        "offsets.topic.num.partitions": 1,
        # A group whose offsets expired would read every episode again.
        "offsets.retention.minutes": 10 * 365 * 24 * 60,
        "group.initial.rebalance.delay.ms": 0,
        # After a kill, the controller refuses the new broker until the old one's session has run out.
        "broker.session.timeout.ms": 6000,
        "broker.heartbeat.interval.ms": 500,
        "log.cleaner.dedupe.buffer.size": 2 << 20,
    }
