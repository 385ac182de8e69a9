"""Runs one node's ranks under torchrun: `python -m execcritic_learner.jobs.torchrun LAUNCH NODE`.

torchrun starts the ranks, and stops them all when one fails or on SIGTERM. It does not notice that another
node is gone, and ranks can wait for a lost one for days, so the nodes also send heartbeats to node 0.
"""

import logging
import os
import signal
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed import run as torchrun
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

from execcritic_learner.jobs.launch import SHORT_SPIN, STOP_SECONDS, LaunchSpec

HEARTBEAT_SECONDS = 1
SILENT_SECONDS = 120


def run_node(launch: LaunchSpec, node: int, worker: list[str], silent_seconds: float = SILENT_SECONDS) -> int:
    """Runs `worker` as each of the node's ranks, and returns an exit status."""
    os.environ.update(_environment(launch))
    if launch.nodes > 1:
        if not _connect_nodes(launch, node, silent_seconds):
            return 1
        threading.Thread(target=_exchange_heartbeats, args=(launch, node), daemon=True).start()
    try:
        torchrun.run(torchrun.parse_args([*_flags(launch, node), "--no-python", *worker]))  # type: ignore[no-untyped-call]
    except SignalException:
        return 1
    except ChildFailedError as error:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        rank, failure = error.get_first_failure()
        how = f"of {failure.signal_name()}" if failure.exitcode < 0 else f"with status {failure.exitcode}"
        hint = ", which can mean too little memory" if failure.exitcode == -signal.SIGKILL else ""
        launch.report_lost([rank], f"rank {rank} died {how}{hint}. See {launch.log(node)}, and start again.")
        if launch.nodes > 1:
            # A lost node may be the cause, and the heartbeats must have the time to show it.
            time.sleep(2 * HEARTBEAT_SECONDS)
        return 1
    return 0


def _flags(launch: LaunchSpec, node: int) -> list[str]:
    # torchrun's default, a TCP store, listens on every interface and unpickles what anyone writes to it.
    # Its own heartbeats serve only jobs that change size, and each one makes the store's file longer.
    return [
        f"--nnodes={launch.nodes}",
        f"--nproc-per-node={len(launch.ranks_of(node))}",
        "--rdzv-backend=c10d",
        "--rdzv-conf=store_type=file,keep_alive_interval=3600",
        f"--rdzv-endpoint={launch.scratch / 'rendezvous'}",
        f"--rdzv-id={launch.id}",
        # This backend numbers the nodes in the order of these names. Nothing connects to them.
        f"--local-addr=node-{node:05d}",
        f"--log-dir={launch.scratch}",
    ]


def _environment(launch: LaunchSpec) -> dict[str, str]:
    ranks = len(launch.ranks_of(0))
    defaults = {
        "OMP_NUM_THREADS": str(max(len(os.sched_getaffinity(0)) // ranks, 1)),
        "TOKENIZERS_PARALLELISM": "false",
        **SHORT_SPIN,
        **({} if torch.cuda.is_available() else {"DS_ACCELERATOR": "cpu"}),
        **({"GLOO_SOCKET_IFNAME": "lo"} if launch.nodes == 1 else {}),
    }
    required = {
        # Without this, torchrun would open a TCP store for the ranks, which meet through a file.
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(STOP_SECONDS),
        # DeepSpeed looks for ninja on PATH, and counts a CPU's ranks by LOCAL_SIZE.
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        "LOCAL_SIZE": str(ranks),
    }
    return {**defaults, **os.environ, **required}


def _connect_nodes(launch: LaunchSpec, node: int, silent_seconds: float) -> bool:
    """Makes a process group with one member for each node, and returns whether all of them came."""
    try:
        dist.init_process_group(
            "gloo",
            init_method=(launch.scratch / "nodes").as_uri(),
            rank=node,
            world_size=launch.nodes,
            timeout=timedelta(seconds=silent_seconds),
        )
    except RuntimeError:
        logging.exception("the nodes did not connect")
        absent = ", ".join(str(other) for other in range(launch.nodes) if not launch.has_joined(other))
        cause = (
            f"node {absent} did not join. Check that it is up and shares `home` and the job's folder."
            if absent
            else "the nodes cannot reach each other. Name their network's interface in GLOO_SOCKET_IFNAME."
        )
        launch.report_lost([], f"{cause} See {launch.log(node)}.")
        return False
    return True


def _exchange_heartbeats(launch: LaunchSpec, node: int) -> None:
    """Stops this node's torchrun once a peer has closed its connection, or has been silent for too long."""
    beat, peer = torch.zeros(1), 0
    try:
        while True:
            if node:
                dist.send(beat, 0)
                time.sleep(HEARTBEAT_SECONDS)
            else:
                for peer in range(1, launch.nodes):
                    dist.recv(beat, peer)
    except RuntimeError:
        if not node:
            detail = f"node {peer} is down or lost its ranks. See {launch.log(peer)}, and start again."
            launch.report_lost(launch.ranks_of(peer), detail)
    finally:
        os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    launch = LaunchSpec.model_validate_json(sys.argv[1])
    # An orderly exit would abort if the thread of heartbeats came back from torch meanwhile.
    os._exit(run_node(launch, int(sys.argv[2]), launch.command("execcritic_learner.jobs.worker")))


if __name__ == "__main__":
    main()
