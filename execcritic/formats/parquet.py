"""Token-exact training sequences, as the learner would train on them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from execcritic.files import replacing
from execcritic.logs import Episode
from execcritic.logs.sequences import merge, whole_turns
from execcritic.protocol.groups import group_key
from execcritic.protocol.names import Role, role_of
from execcritic.protocol.results import masked

ROWS_AT_ONCE = 128

_TEXTS = ("run_id", "episode_id", "instance_id", "group", "role", "seat", "policy_version", "masked")
SCHEMA = pa.schema(
    {
        **dict.fromkeys(_TEXTS, pa.string()),
        "sequence": pa.int32(),
        "token_ids": pa.list_(pa.int32()),
        "loss_mask": pa.list_(pa.bool_()),
        "logprobs": pa.list_(pa.float32()),
        "temperature": pa.float64(),
        "reward": pa.float64(),
    }
)


def rows_of(
    episode: Episode, roles: Collection[Role], rewards: Mapping[str, float], left_out: Counter[str]
) -> Iterator[dict[str, Any]]:
    """Yields a row for each sequence of each seat. `rewards` are the episode's, by seat."""
    for name, seat in episode.state.seats.items():
        role, turns = role_of(name), [turn for turn in episode.turns(name) if not turn.stop]
        if role not in roles or not turns or not seat.policy:
            continue
        if reason := next((turn.tokens.untrainable for turn in turns if turn.tokens.untrainable), ""):
            left_out[reason] += 1
            continue
        for number, sequence in enumerate(merge(whole_turns(turn.tokens for turn in turns))):
            sampled = dict(zip(sequence.trained, sequence.logprobs, strict=True))
            yield {
                "run_id": episode.run_id,
                "episode_id": episode.id,
                "instance_id": episode.state.spec.instance_id,
                "group": str(group_key(episode.run_id, episode.state, name)),
                "role": role,
                "seat": name,
                "policy_version": turns[0].policy_version,
                "masked": masked(episode.state),
                "sequence": number,
                "token_ids": sequence.ids,
                "loss_mask": [place in sampled for place in range(len(sequence.ids))],
                "logprobs": [sampled.get(place, 0.0) for place in range(len(sequence.ids))],
                "temperature": seat.policy.temperature if seat.policy.HasField("temperature") else None,
                "reward": rewards.get(name),
            }


def write(path: Path, rows: Iterator[dict[str, Any]]) -> int:
    """Writes the rows a few at a time, and returns how many."""
    count = 0
    with replacing(path) as file, pq.ParquetWriter(file, SCHEMA, compression="zstd") as writer:
        while some := list(islice(rows, ROWS_AT_ONCE)):
            writer.write_table(pa.Table.from_pylist(some, SCHEMA))
            count += len(some)
    return count
