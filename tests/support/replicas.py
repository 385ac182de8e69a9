"""Several brokers and replicas of each service on one machine, behind TLS and a token."""

import asyncio
import contextlib
import secrets
import uuid

import psutil
import trustme
from kafka import TopicPartition
from pydantic import SecretStr

from execcritic.bus import connection
from execcritic.bus.provision import provision_cluster
from execcritic.bus.topics import USERS, group_of
from execcritic.errors import InputError, OperationalError
from execcritic.settings import KafkaSettings, load_settings
from execcritic.stack import broker, processes
from execcritic.stack.local import KAFKA, SERVICES
from execcritic.stack.services import start_service
from support import Cli, wait_until

SESSION_SECONDS = 6
OPENING_TOPICS = {
    "harness": "requests",
    "judge": "episodes",
    "test-agent": "test.observations",
    "repair-agent": "repair.observations",
}


def sleeping(child):
    """Whether a command in one of its sandboxes is in `sleep`."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return any(process.name() == "sleep" for process in child.process().children(recursive=True))
    return False


class Fleet:
    """A member is a kind and a number. Replica 0 of a service has static membership, and the others not."""

    def __init__(self, folder, replicas=2, brokers=1, services=SERVICES, **flags):
        self.folder, self.brokers, self.cli = folder, brokers, Cli(folder / "client")
        self.settings = load_settings(flags={"store": str(folder / "store"), **flags})
        self.members = [(KAFKA, n) for n in range(brokers)]
        self.members += [(name, n) for name in services for n in range(replicas)]
        free = iter(processes.free_addresses(len(self.members) + brokers))
        self.addresses = {member: next(free) for member in self.members}
        self.children = {}
        self._cluster_id, self._controllers = uuid.uuid4().hex[:22], list(free)
        self._passwords = {user: secrets.token_hex(24) for user in (broker.ADMIN, *USERS)}
        folder.mkdir(parents=True, exist_ok=True)
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.issue_cert("harness").private_key_and_cert_chain_pem.write_to_path(folder / "harness.pem")
        self.env = {
            "EXECCRITIC_CLUSTER": f"ipv4:{self._addresses_of('harness')}",
            "EXECCRITIC_TLS__CA_FILE": str(folder / "ca.pem"),
            "EXECCRITIC_TLS__SERVER_NAME": "harness",
            "EXECCRITIC_TOKEN": secrets.token_hex(16),
        }

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.push(self)
            for member in self.members:
                self.start(member)
            wait_until(self._provisioned, 600)
            wait_until(lambda: self.revive() or all(map(self.serving, self.members)), 600)
            undo.pop_all()
        return self

    def __exit__(self, *unused):
        processes.stop(list(self.children.values()), gently=False)

    def login(self, user, instance_id=None):
        return KafkaSettings(
            bootstrap=self._addresses_of(KAFKA),
            user=user,
            password=SecretStr(self._passwords[user]),
            instance_id=instance_id,
            session_seconds=SESSION_SECONDS,
        )

    def home(self, member):
        return self.folder / "{}-{}".format(*member)

    def start(self, member):
        (kind, number), home, address = member, self.home(member), self.addresses[member]
        home.mkdir(exist_ok=True)
        if kind == KAFKA:
            properties = broker.single_node(address, self._controllers[number], self._passwords[broker.ADMIN])
            properties |= {
                "node.id": number + 1,
                "controller.quorum.voters": ",".join(
                    f"{n}@{at}" for n, at in enumerate(self._controllers, 1)
                ),
                "offsets.topic.replication.factor": self.brokers,
            }
            child = asyncio.run(
                broker.start(home, properties, self._passwords, self.settings, True, self._cluster_id)
            )
        else:
            login = self.login(kind, None if number else kind)
            settings = self.settings.model_copy(update={"kafka": login, "listen": address, "home": home})
            guard = {
                f"EXECCRITIC_TLS__{part}_FILE": str(self.folder / "harness.pem") for part in ("CERT", "KEY")
            }
            guard["EXECCRITIC_TOKEN"] = self.env["EXECCRITIC_TOKEN"]
            child = start_service(
                kind, settings, home / f"{len(list(home.glob('*.log'))):03d}.log", True, guard
            )
        self.children[member] = child

    def kill(self, member):
        """It stays down until it is started."""
        processes.stop([self.children.pop(member)], gently=False)

    def revive(self):
        """Starts what has stopped by itself, as a supervisor would, and returns it."""
        dead = [member for member, child in self.children.items() if not child.process()]
        for member in dead:
            self.start(member)
        return dead

    def serving(self, member):
        if not (child := self.children.get(member)) or not child.process():
            return False
        if member[0] == KAFKA:
            return processes.listening(self.addresses[member])
        return "INFO serving" in child.log.read_text()

    def uncommitted(self):
        """The services that still hold an episode open, by the offsets that they have committed."""
        behind = []
        for user in sorted({kind for kind, _ in self.members} - {KAFKA}):
            with contextlib.closing(connection.consumer(self.login(user), group_id=group_of(user))) as reader:
                partitions = [TopicPartition(OPENING_TOPICS[user], n) for n in range(broker.PARTITIONS)]
                ends = reader.end_offsets(partitions)
                behind += [user] * any((reader.committed(tp) or 0) < end for tp, end in ends.items())
        return behind

    def _addresses_of(self, kind):
        return ",".join(address for member, address in self.addresses.items() if member[0] == kind)

    def _provisioned(self):
        with contextlib.suppress(OperationalError, InputError):
            provision_cluster(self.login(broker.ADMIN), broker.PARTITIONS, self.brokers)
            return True
        return False
