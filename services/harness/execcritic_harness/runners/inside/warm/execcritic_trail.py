"""Notes all that a runner learns of the repository while it starts, so that a change to any of it is seen."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List, Optional, Set, Tuple

ROOT = os.getcwd() + "/"
_IMPORTER = "<frozen importlib._bootstrap_external>"
_PROCESSES = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "os.forkpty", "os.exec")
_THREADS = ("_thread.start_new_thread", "_thread.start_joinable_thread")
# The standard library runs these to describe the machine.
_HARMLESS = ("uname", "ldconfig", "file")
_METADATA = ("/importlib/metadata", "/importlib_metadata/", "/pkg_resources/")

ran = {}  # type: Dict[Tuple[str, int, str], Optional[Callable[[Any], None]]]
"""The place of each piece of code that was entered, and what to note when it is."""
modules = {}  # type: Dict[str, Any]
"""The code of each of the repository's modules, in the order of import."""
generators = {}  # type: Dict[Any, bool]
"""Whether each random generator was given a seed."""

_read, _asked, _listed = set(), set(), set()  # type: Set[str], Set[str], Set[str]
_unseen: "List[str]" = []
_following = False
_before_import = None  # type: Any


def place(code: "Any") -> "Tuple[str, int, str]":
    return code.co_filename, code.co_firstlineno, code.co_name


def follow(before_import: "Callable[[str], None]") -> None:
    global _following, _before_import
    _following, _before_import = True, before_import
    sys.addaudithook(_audit)
    sys.settrace(_trace)


def end(unread: str) -> "Dict[str, Any]":
    """Raises if something ran out of our sight. `unread` is a module whose import is about to read it."""
    global _following
    _following, tracer = False, sys.gettrace()
    sys.settrace(None)
    if _unseen or tracer is not _trace:
        raise RuntimeError(f"the runner started {_unseen[0] if _unseen else 'a tracer of its own'}")
    loaded = {
        module.__dict__.get("__file__") for module in list(sys.modules.values()) if type(module) is type(sys)
    }
    otherwise = _inside({*loaded, *(path for path, _, _ in ran)}) - {*modules, unread}
    missing = [path for path, finder in sys.path_importer_cache.items() if finder is None]
    return {
        "imported": list(modules),
        "read": sorted(_inside(_read) | otherwise),
        "asked": sorted(_inside({*_asked, *missing})),
        "listed": sorted(_inside(_listed)),
    }


def _inside(paths: "Set[Any]") -> "Set[str]":
    whole = (os.path.join(ROOT, path) for path in paths if isinstance(path, str))
    return {name for name in map(_relative, whole) if name}


def _relative(path: str) -> str:
    """Empty outside the repository."""
    real = os.path.realpath(path) + "/" if (path + "/").startswith(ROOT) else ""
    return (real[len(ROOT) : -1] or ".") if real.startswith(ROOT) else ""


def _note(paths: "Set[str]", path: "Any") -> None:
    if isinstance(path, (str, bytes, os.PathLike)):
        paths.add(os.path.abspath(os.fsdecode(path)))


def _audit(event: str, arguments: "Any") -> None:
    if not _following:
        return
    if event == "open":
        caller = sys._getframe().f_back  # type: Any
        if not (
            caller and caller.f_code.co_filename == _IMPORTER and caller.f_back.f_code.co_name == "get_code"
        ):
            _note(_read, arguments[0])
    elif event in ("os.listdir", "os.scandir"):
        lister = sys._getframe(1).f_code.co_filename
        if lister != _IMPORTER and not any(part in lister for part in _METADATA):
            _note(_listed, arguments[0] or ".")
    elif event in _THREADS:
        _unseen.append("a thread")
    elif event in _PROCESSES and os.path.basename(str(arguments[0])) not in _HARMLESS:
        _unseen.append("a process")


def _trace(frame: "Any", event: str, argument: "Any") -> None:
    code = frame.f_code
    key = code.co_filename, code.co_firstlineno, code.co_name
    if key not in ran:
        ran[key] = _note_for(code.co_filename, code.co_name)
    note = ran[key]
    if note:
        note(frame)


def _note_for(path: str, name: str) -> "Optional[Callable[[Any], None]]":
    if name == "<module>":
        return _module if path.startswith(ROOT) else None
    if path == _IMPORTER:
        return {"get_code": _loading, "find_spec": _seeking}.get(name)
    if name in ("exists", "lexists", "isfile", "isdir", "stat") and ("path" in path):
        return lambda frame: _note(_asked, frame.f_locals.get("path", frame.f_locals.get("self")))
    if name == "seed" and path == os.path.join(os.path.dirname(os.__file__), "random.py"):
        return lambda frame: generators.update({frame.f_locals["self"]: frame.f_locals.get("a") is not None})
    return None


def _loading(frame: "Any") -> None:
    path = _relative(getattr(frame.f_locals["self"], "path", ""))
    if path:
        _before_import(path)


def _module(frame: "Any") -> None:
    path, importer = _relative(frame.f_code.co_filename), frame.f_back and frame.f_back.f_back
    if path and path not in modules and importer and importer.f_code.co_filename == _IMPORTER:
        modules[path] = frame.f_code
    else:
        _read.add(frame.f_code.co_filename)


def _seeking(frame: "Any") -> None:
    folder = getattr(frame.f_locals.get("self"), "path", "")
    if (folder + "/").startswith(ROOT):
        stem = os.path.join(folder, frame.f_locals["fullname"].rpartition(".")[2])
        _asked.update((stem, stem + ".py"))
