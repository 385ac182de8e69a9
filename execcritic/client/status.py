"""Asks a harness about its runs, and cancels them. None of this needs a run's folder."""

import functools
import re
from pathlib import Path

import grpc

from execcritic.client.connect import Harness
from execcritic.client.stream import with_retries
from execcritic.logs.store import RolloutLog, is_log
from execcritic.protocol.names import ID_PATTERN
from execcritic.v1 import services_pb2 as api
from execcritic.v1.runs_pb2 import RunStatus


def run_id_of(run: Path) -> str:
    """Returns the id of a run that is given by its id or by its folder."""
    if is_log(run) or not re.fullmatch(ID_PATTERN, str(run)):
        return RolloutLog(run).run_id
    return str(run)


async def get_run(harness: Harness, run_id: str) -> RunStatus:
    call = functools.partial(harness.stub.GetRun, api.GetRunRequest(run_id=run_id))
    status: RunStatus = (await with_retries(call, harness)).run
    return status


async def list_runs(harness: Harness, limit: int) -> list[RunStatus]:
    runs: list[RunStatus] = []
    token = ""
    while len(runs) < limit:
        request = api.ListRunsRequest(page_size=min(limit - len(runs), 1000), page_token=token)
        page = await with_retries(functools.partial(harness.stub.ListRuns, request), harness)
        runs += page.runs
        if not (token := page.next_page_token):
            break
    return runs


async def await_done(harness: Harness, run_id: str) -> RunStatus:
    """Waits until a run is done, through whichever replicas come and go."""

    async def watch_once() -> RunStatus | None:
        status = None
        try:
            async for response in harness.stub.WatchRun(api.WatchRunRequest(run_id=run_id)):
                status = response.run
        except grpc.aio.AioRpcError:
            # A stream that has worked starts the time for retries anew.
            if status is None:
                raise
        return status

    while not ((status := await with_retries(watch_once, harness)) and status.done):
        pass
    return status


async def cancel_run(harness: Harness, run_id: str, episode: str = "") -> int:
    request = api.CancelRunRequest(run_id=run_id, episode=episode, reason="cancelled by command")
    return int((await with_retries(functools.partial(harness.stub.CancelRun, request), harness)).cancelled)
