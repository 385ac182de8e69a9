"""Groups from rollout logs. It needs no broker, sandbox or model server."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from execcritic.errors import InputError
from execcritic.logs import find_logs
from execcritic.logs.store import RolloutLog
from execcritic.protocol.names import Role
from execcritic.protocol.rewards import RewardSettings
from execcritic.settings.training import TrainSettings
from execcritic_learner.data.batches import shuffled_epochs
from execcritic_learner.data.groups import Group, Trajectory, make_group, seat_of


def open_logs(source: Path) -> list[RolloutLog]:
    """A log, or the logs of a live job."""
    return [*find_logs(source)]


def index(logs: Sequence[RolloutLog], roles: Sequence[Role]) -> dict[str, tuple[RolloutLog, Role, list[str]]]:
    """Each group's episodes, by the group's name. Tokens stay on disk."""
    found: defaultdict[tuple[RolloutLog, Role, str], list[str]] = defaultdict(list)
    for log in logs:
        for name in log.episode_ids():
            rollout = log.rollout(name)
            spec = rollout.state.spec
            for role in (role for role in roles if rollout.complete and seat_of(rollout.state, role)):
                found[log, role, f"{log.run_id}/{spec.instance_id}/{spec.label}/{role}"].append(name)
    return {key: (log, role, names) for (log, role, key), names in found.items()}


def recorded_groups(
    sources: Sequence[Path], roles: Sequence[Role], settings: TrainSettings, rewards: RewardSettings
) -> Iterator[Group]:
    groups = index([log for source in sources for log in open_logs(source)], roles)
    if not groups:
        raise InputError(
            f"the logs hold no finished rollout of the {' or '.join(roles)} agent. Check --role."
        )
    for name in shuffled_epochs(sorted(groups), settings.seed, settings.epochs):
        log, role, episodes = groups[name]
        members = [Trajectory.of(role, log.events(episode)) for episode in episodes]
        yield make_group(name, members, rewards, settings.max_tokens)
