"""Matches the attempts in a rollout log to a run's slots, so that the run resumes where the log left off."""

from collections.abc import Callable, Iterable, Iterator

from execcritic.errors import InputError
from execcritic.logs.store import LogWriter, Rollout
from execcritic.protocol.results import masked
from execcritic.runs.reports import calls_model, report_of
from execcritic.runs.slots import Slot, spec_sha256, split_attempt
from execcritic.v1.episodes_pb2 import EpisodeSpec
from execcritic.v1.events_pb2 import EarlierAttempt
from execcritic.v1.runs_pb2 import EPISODE_PHASE_DONE

SameTask = Callable[[EpisodeSpec, EpisodeSpec], bool]


class Attempts:
    def __init__(self, log: LogWriter, slots: Iterable[Slot], is_same_task: SameTask) -> None:
        self.slots = {slot.id: slot for slot in slots}
        self._log = log
        self._is_same_task = is_same_task

    def latest(self, slot_id: str) -> str:
        """Returns the id of the slot's last attempt in the log, or else of its first."""
        log, number = self._log, 1
        while (name := f"{slot_id}.{number + 1}") in log.rollouts or log.was_superseded(name):
            number += 1
        return f"{slot_id}.{number}"

    def unfinished(self, strict: bool = False) -> set[str]:
        """Returns the slots that have no result. If `strict`, a result under another spec is an error."""
        found = set()
        for slot in self.slots.values():
            rollout = self._log.rollouts.get(self.latest(slot.id))
            changed = self._changes(rollout, slot) if rollout and gives_result(rollout) else None
            if changed and strict:
                raise InputError(
                    f"{self._log.folder} holds a finished episode of {slot.template.instance_id} with a "
                    f"different {', '.join(changed)}. Use the same inputs to resume, or another --out."
                )
            if changed != []:
                found.add(slot.id)
        return found

    def is_current(self, episode_id: str, rollout: Rollout) -> bool:
        """Says whether an attempt was made under the spec that its slot has now."""
        slot = self.slots.get(split_attempt(episode_id)[0])
        return bool(slot and not self._changes(rollout, slot))

    def earlier(self) -> Iterator[EarlierAttempt]:
        """Describes every attempt in the log to a harness, whose topics may never have held it."""
        for name, rollout in self._log.superseded():
            report = report_of(rollout.state)
            report.phase, report.masked = EPISODE_PHASE_DONE, report.masked or "superseded"
            yield EarlierAttempt(episode_id=name, report=report)
        for name, rollout in self._log.rollouts.items():
            if spec := rollout.state.requested:
                slot = self.slots.get(split_attempt(name)[0])
                yield EarlierAttempt(
                    episode_id=name,
                    spec_sha256=spec_sha256(slot.spec if slot and not self._changes(rollout, slot) else spec),
                    allowance=rollout.state.allowance,
                    calls_model=calls_model(spec),
                    report=report_of(rollout.state),
                )

    def _changes(self, rollout: Rollout, slot: Slot) -> list[str]:
        """Names the fields in which an attempt differs from its slot."""
        before, now = rollout.state.requested, slot.spec
        assert before
        changed = {
            field.name
            for field in now.DESCRIPTOR.fields
            if getattr(before, field.name) != getattr(now, field.name)
        }
        if "task_sha256" in changed and self._is_same_task(before, now):
            changed.remove("task_sha256")
        return sorted(name.removesuffix("_sha256") for name in changed - {"preset"})


def gives_result(rollout: Rollout) -> bool:
    return rollout.complete and not masked(rollout.state)
