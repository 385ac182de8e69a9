"""Each event carries its own hash, so that a change to a stored one shows."""

import hashlib

from execcritic.v1.events_pb2 import Event


def with_checksum(event: Event) -> Event:
    event.sha256 = b""
    event.sha256 = hashlib.sha256(event.SerializeToString(deterministic=True)).digest()
    return event


def intact(event: Event) -> bool:
    copy = Event()
    copy.CopyFrom(event)
    return with_checksum(copy).sha256 == event.sha256
