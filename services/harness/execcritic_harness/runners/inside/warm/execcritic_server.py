"""The fork server. It is the task's own command, run on Base with stand-ins for the names of the tests.

It stops where the runner turns to those names, or else before a given module. Each job is a fork that goes on
from there, in a sandbox of its own. Nothing of a job ever reaches the server's memory.
"""

import _socket
import json
import os
import signal
import struct
import sys
import tokenize
import warnings

import execcritic_canary as canary
import execcritic_heirlooms
import execcritic_report as report
import execcritic_swap
import execcritic_trail as trail
import execcritic_walls as walls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, List, NoReturn, Sequence

_READY = b"\0ready\0"
_STAND_INS, _STOP = report.plan["stand_ins"], report.plan["stop"]
_control = int(os.environ.pop("EXECCRITIC_CONTROL"))
_console = os.dup(1)
_forked = False
_on_fork = None  # type: Any


def start(on_fork: "Callable[[], None]") -> None:
    global _on_fork
    _on_fork = on_fork
    os.set_inheritable(_control, False)
    walls.put_rights_aside()
    report.selectors = _selectors
    trail.follow(lambda path: _serve() if path and path == _STOP else None)


def _selectors(given: "Sequence[str]") -> "List[str]":
    """The job's tests in place of the stand-ins."""
    report.selectors = list
    if list(given) != _STAND_INS:
        _give_up(f"the runner took {given} for the tests")
    if not _forked:
        if report.plan["imports"]:
            _import_ahead(report.plan["imports"])
        _serve()
    sys.argv[1:] = [word for word in sys.argv[1:] if word not in _STAND_INS] + report.plan["selectors"]
    return list(report.plan["selectors"])


def _import_ahead(names: "Sequence[str]") -> None:
    """What the test file would import first. By then a warning may be an error, so none is taken here."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        filters = list(warnings.filters)
        try:
            for name in names:
                __import__(name)
        except BaseException as error:
            _give_up(repr(error))
        if warned or filters != warnings.filters:
            _give_up("an import has to do with warnings")


def _serve() -> None:
    """Returns only in a job's own process."""
    global _forked
    try:
        seen = trail.end(unread=_STOP)
        report.close()
        # Runners read source through this, and its first use compiles large patterns.
        list(tokenize.generate_tokens(iter(["pass\n"]).__next__))
        execcritic_swap.survey()
        heirlooms = execcritic_heirlooms.Heirlooms(_console, own=(_control, _console))
        with open(os.path.join(report.HERE, "trail"), "w") as file:
            json.dump(seen, file)
        handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.write(_console, _READY)
        job, console, status = _next_job()
        walls.build(job, trail.ROOT, report.HERE)
        _become_init(status, handlers)
        heirlooms.renew(console)
        os.close(console)
        report.begin()
        report.forget_plan()
        canary.rename()
        _on_fork()
        try:
            for number, path in enumerate(report.plan["swaps"]):
                execcritic_swap.swap(path, os.path.join(report.HERE, f"base{number}"))
        except execcritic_swap.Unfit:
            os.write(status, b"unfit")
            os._exit(1)
        os.write(status, b"running")
        os.close(status)
        _forked = True
    except BaseException as error:
        _give_up(repr(error))


def _next_job() -> "Any":
    global _console
    control = _socket.socket(fileno=_control)
    control.setblocking(True)
    while True:
        job, attached, _, _ = control.recvmsg(64, _socket.CMSG_SPACE(8))
        if not job:
            os._exit(0)
        console, status = struct.unpack("ii", attached[0][2])
        if walls.clone():
            control.close()
            os.close(_console)
            _console = console
            # The harness learns our process id from this, and answers once it holds us by it.
            os.write(status, b"started")
            if not os.read(status, 1):
                os._exit(1)
            return job.decode(), console, status
        os.close(console)
        os.close(status)


def _become_init(status: int, handlers: "Any") -> None:
    """Returns in a child. The first process stays behind, out of its reach, and its end kills all others."""
    changed = [number for number, handler in handlers.items() if callable(handler)] + [signal.SIGCHLD]
    for number in changed:
        signal.signal(number, signal.SIG_DFL)
    os.setsid()
    walls.allow_tracing(False)
    runner = os.fork()
    if runner:
        while True:
            pid, how = os.wait()
            if pid == runner:
                code = os.WEXITSTATUS(how) if os.WIFEXITED(how) else 128 + os.WTERMSIG(how)
                os.write(status, b"%d" % code)
                os._exit(0)
    walls.allow_tracing(True)
    for number in changed:
        signal.signal(number, handlers[number] or signal.SIG_DFL)


def _give_up(why: str) -> "NoReturn":
    try:
        os.write(2 if _forked else _console, f"\n{why}\n".encode(errors="replace"))
    finally:
        os._exit(1)
