"""Several replicas of each service on one machine, and ways to look at their processes."""

import contextlib

import psutil


def sleeping(child):
    """Whether a command in one of its sandboxes is in `sleep`."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return any(process.name() == "sleep" for process in child.process().children(recursive=True))
    return False
