"""What things are called: seats, content hashes, and the words that files use for the enums."""

import hashlib
import re
from collections.abc import Collection
from typing import Literal, get_args

from google.protobuf.message import Message

from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1.seats_pb2 import OpenSeat

Role = Literal["test", "repair"]

REPAIR_SEAT = "repair"

# Run and episode ids become file names.
ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}"

MASKING = frozenset(
    {
        pb.ENDING_MODEL_UNAVAILABLE,
        pb.ENDING_ENVIRONMENT_FAILED,
        pb.ENDING_HARNESS_ERROR,
        pb.ENDING_SERVICE_SILENT,
        pb.ENDING_CANCELLED,
        pb.ENDING_DISK_FULL,
        pb.ENDING_BUDGET_SPENT,
    }
)


def test_seat(index: int) -> str:
    return f"test-{index}"


def seat_named(name: str) -> str:
    """Turns what a person typed into a seat's name."""
    return test_seat(0) if name.lower() == "test" else name.lower()


def role_of(seat: str) -> Role:
    return "repair" if seat == REPAIR_SEAT else "test"


def roles_of(choice: str) -> list[Role]:
    """Lists the roles that a role's name, or `both`, stands for."""
    return [role for role in get_args(Role) if choice in (role, "both")]


def readable(instance_id: str) -> str:
    """Turns a task's id into the start of its episodes' ids."""
    return re.sub(r"^[^A-Za-z0-9]+", "", re.sub(r"[^A-Za-z0-9_-]+", "-", instance_id))[:100] or "task"


def matching_episodes(episode_ids: Collection[str], wanted: str | None) -> list[str]:
    """Returns the ids that an id, its start or a task's id stands for. None stands for all."""
    if wanted is None:
        return list(episode_ids)
    exact = [name for name in episode_ids if wanted in (name, name.partition(".")[0])]
    return exact or [name for name in episode_ids if name.startswith(wanted)]


def names_seat(which: str, seat: OpenSeat) -> bool:
    """Says whether it is the id of an open seat, of its episode or of its task."""
    return which in (seat.id, seat.episode_id) or readable(which) == seat.episode_id.partition(".")[0]


def ending_name(ending: pb.Ending.ValueType) -> str:
    return pb.Ending.Name(ending).removeprefix("ENDING_").lower()


def verdict_name(verdict: pb.Verdict.ValueType) -> str:
    return pb.Verdict.Name(verdict).removeprefix("VERDICT_")


def refusal_name(refusal: pb.Refusal.ValueType) -> str:
    return pb.Refusal.Name(refusal).removeprefix("REFUSAL_").lower()


def fault_name(fault: pb.Fault.ValueType) -> str:
    return pb.Fault.Name(fault).removeprefix("FAULT_").lower()


def content_sha256(message: Message) -> str:
    return hashlib.sha256(message.SerializeToString(deterministic=True)).hexdigest()
