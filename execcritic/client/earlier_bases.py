"""Lets a run resume when its snapshot now leaves out a file that it held before."""

import functools
import logging
from dataclasses import replace
from pathlib import Path

from execcritic.client.driver import Slot
from execcritic.client.plans import Job
from execcritic.client.snapshots import is_same_source
from execcritic.logs.store import LogWriter
from execcritic.protocol.names import content_sha256

logger = logging.getLogger(__name__)


class EarlierBases:
    def __init__(self, log: LogWriter) -> None:
        self._log = log
        self._hashes = [path.name.removesuffix(".tar.gz") for path in log.folder.glob("bases/*.tar.gz")]
        self._is_same = functools.cache(self._compare)

    def kept(self, slot: Slot, job: Job) -> Slot:
        """Marks a slot whose attempt was made on the same source. A new attempt gets the new snapshot."""
        rollout = self._log.rollouts.get(slot.attempt(self._log)) if job.row.environment.path else None
        before = rollout.state.requested if rollout else None
        if not before or before.task_sha256 == slot.spec.task_sha256:
            return slot
        now = slot.registration.task.recipe.snapshot_sha256
        earlier = next(
            (h for h in self._hashes if content_sha256(job.row.task(h)) == before.task_sha256), None
        )
        if earlier and self._is_same(earlier, now, Path(job.row.environment.path), job.own):
            return replace(slot, earlier_task=before.task_sha256)
        return slot

    def _compare(self, earlier: str, now: str, repo: Path, own: tuple[Path, ...]) -> bool:
        log = self._log
        if same := is_same_source(log.base_file(earlier), log.base_file(now), repo, [log.folder, *own]):
            logger.warning(
                f"Episodes already begun keep {log.base_file(earlier)}, which holds files that "
                "are now left out. Their models could read those. For a clean run, give another --out."
            )
        return same
