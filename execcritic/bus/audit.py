"""Proves the rights table against a live broker, by trying everything as each user."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from kafka import TopicPartition
from kafka.errors import (
    GroupAuthorizationFailedError,
    KafkaError,
    RetriableError,
    TopicAuthorizationFailedError,
)

from execcritic.bus import connection
from execcritic.bus.topics import TOPICS, USERS, group_of
from execcritic.settings import KafkaSettings

PROBE_SECONDS = 15


@dataclass(frozen=True)
class Probe:
    user: str
    action: str
    target: str
    allowed: bool
    """By the table."""
    outcome: str
    """`allowed`, `refused`, or the error that left it unproven."""

    @property
    def answered(self) -> bool:
        return self.outcome in ("allowed", "refused")

    @property
    def holds(self) -> bool:
        return self.outcome == ("allowed" if self.allowed else "refused")


def audit(login: Callable[[str], KafkaSettings]) -> list[Probe]:
    """Writes come first, so that each topic has a record to read. Services skip records with no value."""
    probes = []
    logins = {user: login(user).model_copy(update={"connect_seconds": 30}) for user in USERS}
    for user in USERS:
        for topic in TOPICS:
            outcome = _outcome(partial(_write, logins[user], topic.name))
            probes.append(Probe(user, "write", topic.name, user in topic.writers, outcome))
    for user in USERS:
        for topic in TOPICS:
            outcome = _outcome(partial(_read, logins[user], topic.name))
            probes.append(Probe(user, "read", topic.name, user in topic.readers, outcome))
        for owner in USERS:
            outcome = _outcome(partial(_use_group, logins[user], group_of(owner)))
            probes.append(Probe(user, "use the group", group_of(owner), user == owner, outcome))
    return probes


def _outcome(attempt: Callable[[], None]) -> str:
    """Tries an action.

    A new broker has no group coordinator until one has been asked for, so it is given time.
    """
    deadline = time.monotonic() + 2 * PROBE_SECONDS
    while True:
        try:
            attempt()
        except (TopicAuthorizationFailedError, GroupAuthorizationFailedError):
            return "refused"
        except (KafkaError, TimeoutError) as error:
            if not isinstance(error, RetriableError) or time.monotonic() > deadline:
                return repr(error)
            time.sleep(0.2)
        else:
            return "allowed"


def _write(settings: KafkaSettings, topic: str) -> None:
    # A user who may write nothing would be refused a producer id first, which proves less.
    with contextlib.closing(
        connection.producer(settings, enable_idempotence=False, max_block_ms=PROBE_SECONDS * 1000)
    ) as producer:
        producer.send(topic, b"", partition=0).get(PROBE_SECONDS)


def _read(settings: KafkaSettings, topic: str) -> None:
    # A consumer that is refused a topic's metadata never learns where to fetch, and says nothing.
    with connection.admin(settings) as admin:
        if admin.describe_topics([topic])[0]["error_code"] == TopicAuthorizationFailedError.errno:
            raise TopicAuthorizationFailedError(topic)
    with contextlib.closing(connection.consumer(settings, max_poll_records=1)) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        consumer.seek(TopicPartition(topic, 0), 0)
        deadline = time.monotonic() + PROBE_SECONDS
        while not consumer.poll(timeout_ms=50):
            if time.monotonic() > deadline:
                raise TimeoutError


def _use_group(settings: KafkaSettings, group: str) -> None:
    with connection.admin(settings) as admin:
        admin.list_group_offsets(group)
