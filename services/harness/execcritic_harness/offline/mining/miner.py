"""Takes each commit from history to a task's row, or to the reason why it makes none."""

import asyncio
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from execcritic.files import write_whole
from execcritic.inputs.tasks import EnvironmentRow, TaskRow
from execcritic.inputs.tracker import TrackerIssue
from execcritic.logs.store import RolloutLog
from execcritic.settings import Settings
from execcritic.v1.tasks_pb2 import Recipe
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.execution.executor import Executor
from execcritic_harness.languages.layouts import ANY
from execcritic_harness.offline.mining.history import Commit, Dropped, History
from execcritic_harness.offline.mining.parts import parts_of
from execcritic_harness.offline.mining.statements import statement
from execcritic_harness.offline.mining.trial import Trial

Row = dict[str, Any]
Attempts = Mapping[str, Mapping[bytes, str]]
"""By a commit's short hash: the patches that earlier runs made for its task, and who made each."""

SHORT_SHA = 12


@dataclass(frozen=True)
class MiningPlan:
    name: str
    environment: Row
    """The keys of each task's `environment` that the user gave."""
    test_targets: Sequence[str]
    runs: int
    parts: int
    max_lines: int
    tickets: Mapping[str, TrackerIssue]
    attempts: Attempts


def earlier_attempts(logs: Iterable[Path]) -> Attempts:
    """Collects the patch of every round, since one that an agent went on to revise is a telling miss."""
    found: defaultdict[str, dict[bytes, str]] = defaultdict(dict)
    for log in map(RolloutLog, logs):
        for state in (log.rollout(name).state for name in log.episode_ids()):
            for one in state.repair.rounds if state.repair else ():
                found[state.spec.instance_id[-SHORT_SHA:]].setdefault(one.checked.patch, state.spec.label)
    return found


class Miner:
    def __init__(
        self, history: History, plan: MiningPlan, executor: Executor, settings: Settings, notes: Path
    ) -> None:
        """What was run is noted in a file for each commit, so that no later command runs it again."""
        self._history = history
        self._plan = plan
        self._executor = executor
        self._settings = settings
        self._notes = notes

    async def mine(self, commit: Commit) -> Row:
        """Returns the commit's task. Raises Dropped."""
        history, plan = self._history, self._plan
        given, runners = EnvironmentRow(**plan.environment), self._executor.environments.runners
        name = runners.named_by(Recipe(runner=given.runner, test_command=given.test_command))
        layout = runners[name].layout if name else ANY
        await asyncio.to_thread(history.screen, commit, given, layout, plan.max_lines)
        if not (issue := statement(commit, history.merged(commit), plan.tickets)):
            raise Dropped("it has no message")
        row = {
            "instance_id": f"{plan.name}-{commit.sha[:SHORT_SHA]}",
            "repo": plan.name,
            "base_commit": commit.parents[0],
            "fix_commit": commit.sha,
            "created_at": commit.date,
            **issue,
            "environment": {**plan.environment, "git": str(history.root)},
        }
        try:
            return await self._labelled(commit, await self._verified(commit, row))
        except BuildError as error:
            raise Dropped("its environment does not build", str(error)) from None

    async def _verified(self, commit: Commit, row: Row) -> Row:
        if not (found := self._recall(commit, "answers")):
            trial, plan = await self._trial(row), self._plan
            try:
                answers, loads = await trial.verify(self._history.patch(commit), plan.test_targets, plan.runs)
                found = {
                    "patch": _text(answers.gold),
                    "test_patch": _text(answers.test_patch),
                    "FAIL_TO_PASS": list(answers.fail_to_pass),
                    "PASS_TO_PASS": list(answers.pass_to_pass),
                    "test_targets": list(answers.test_targets),
                    "tests_load_on_base": loads,
                }
            except Dropped as dropped:
                found = {"dropped": [dropped.reason, dropped.detail]}
            self._note(commit, "answers", found)
        if "dropped" in found:
            raise Dropped(*found["dropped"])
        environment = {**row["environment"], "test_targets": found.pop("test_targets")}
        return {**row, "environment": environment, **found}

    async def _labelled(self, commit: Commit, row: Row) -> Row:
        """Adds labelled candidate patches to a row.

        A part of Gold that the hidden tests accept is not thereby right, so it gets no label.
        """
        task, labels = TaskRow(**row), self._recall(commit, "labels")
        wanted = dict.fromkeys(
            islice(parts_of(task.patch), self._plan.parts), ("part_of_gold", "part of Gold")
        )
        for patch, author in self._plan.attempts.get(commit.sha[:SHORT_SHA], {}).items():
            wanted[patch] = ("earlier_run", author)
        if new := [patch for patch in wanted if _text(patch) not in labels]:
            trial, answers = await self._trial(row), task.answers()
            assert answers
            hidden = trial.hidden(answers)
            for patch in new:
                resolved, (source, author) = await trial.resolves(hidden, patch), wanted[patch]
                labels[_text(patch)] = {
                    "model_name_or_path": author,
                    "source_type": source,
                    "resolved": resolved,
                }
                self._note(commit, "labels", labels)
        candidates = [
            {**label, "model_patch": patch}
            for patch, label in labels.items()
            if label["resolved"] is False or (label["resolved"] and label["source_type"] == "earlier_run")
        ]
        return {**row, "patch_candidates": candidates}

    async def _trial(self, row: Row) -> Trial:
        environment = await self._executor.environments.get(TaskRow(**row).task().recipe)
        return Trial(self._executor, environment, self._settings.rules.test_seconds)

    def _path(self, commit: Commit, kind: str) -> Path:
        plan, settings = self._plan, self._settings
        inputs = (
            plan.environment,
            plan.test_targets,
            plan.runs,
            settings.rules.test_seconds,
            settings.sandbox.backend,
        )
        key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:8]
        return self._notes / f"{commit.sha}.{key}.{kind}.json"

    def _recall(self, commit: Commit, kind: str) -> Row:
        path = self._path(commit, kind)
        return dict(json.loads(path.read_bytes())) if path.exists() else {}

    def _note(self, commit: Commit, kind: str, found: Row) -> None:
        write_whole(self._path(commit, kind), json.dumps(found).encode())


def _text(patch: bytes) -> str:
    return patch.decode(errors="surrogateescape")
