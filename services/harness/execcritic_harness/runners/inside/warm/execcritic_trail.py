"""Notes all that a runner learns of the repository while it starts, so that a change to any of it is seen.

A tracer written in Python would triple the time of that start. So the native profiler says what ran,
and the few functions whose arguments matter are wrapped until the start is over.
"""

import _lsprof
import functools
import os
import random
import sys
from importlib.machinery import FileFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List, Set, Tuple

ROOT = os.getcwd() + "/"
_IMPORTER = "<frozen importlib._bootstrap_external>"
_PROCESSES = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "os.forkpty", "os.exec")
_THREADS = ("_thread.start_new_thread", "_thread.start_joinable_thread")
# The standard library runs these to describe the machine.
_HARMLESS = ("uname", "ldconfig", "file")
_METADATA = ("/importlib/metadata", "/importlib_metadata/", "/pkg_resources/")

ran = set()  # type: Set[Tuple[str, int, str]]
"""The place of each piece of code that was entered."""
inspected = set()  # type: Set[Any]
"""The functions whose code or defaults were looked at or set."""
modules = {}  # type: Dict[str, Any]
"""The code of each of the repository's modules, in the order of import."""
starred = set()  # type: Set[str]
"""The last word of each name in a module that says `import *`. What it imports from is among them."""
generators = {}  # type: Dict[Any, bool]
"""Whether each random generator was given a seed."""

_read, _asked, _listed = set(), set(), set()  # type: Set[str], Set[str], Set[str]
_unseen: "List[str]" = []
_originals: "List[Tuple[Any, str, Any]]" = []
_profiler = _lsprof.Profiler(subcalls=False, builtins=False)
_following = False


def place(code: "Any") -> "Tuple[str, int, str]":
    return code.co_filename, code.co_firstlineno, code.co_name


def follow(before_import: "Callable[[str], None]") -> None:
    global _following
    _before(SourceFileLoader, "get_code", lambda loader, *_: before_import(_relative(loader.path)))
    _before(FileFinder, "find_spec", _seeking)
    _before(random.Random, "seed", lambda dice, a=None, *_, **__: generators.update({dice: a is not None}))
    _replace(random, "seed", random.random.__self__.seed)  # type: ignore[attr-defined]
    for name in ("stat", "lstat"):
        _replace(os, name, _Stat(getattr(os, name)))
    sys.addaudithook(_audit)
    _profiler.enable()
    _following = True


def end(unread: str) -> "Dict[str, Any]":
    """Raises if something ran out of our sight. `unread` is a module whose import is about to read it."""
    global _following
    _following = False
    _profiler.disable()
    for owner, name, original in _originals:
        setattr(owner, name, original)
    if _unseen:
        raise RuntimeError(f"the runner started {_unseen[0]}")
    ran.update(place(entry.code) for entry in _profiler.getstats() if not isinstance(entry.code, str))
    _profiler.clear()
    loaded = {
        module.__dict__.get("__file__") for module in list(sys.modules.values()) if type(module) is type(sys)
    }
    otherwise = _inside({*loaded, *(path for path, _, _ in ran)}) - {*modules, unread}
    missing = [path for path, finder in sys.path_importer_cache.items() if finder is None]
    return {
        "imported": list(modules),
        "loaded": [name for name in sys.modules if isinstance(name, str)],
        "read": sorted(_inside(_read) | otherwise),
        "asked": sorted(_inside({*_asked, *missing})),
        "listed": sorted(_inside(_listed)),
    }


def _replace(owner: "Any", name: str, new: "Any") -> None:
    _originals.append((owner, name, getattr(owner, name)))
    setattr(owner, name, new)


def _before(owner: "Any", name: str, note: "Any") -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def noted(*arguments: "Any", **options: "Any") -> "Any":
        if _following:
            note(*arguments, **options)
        return original(*arguments, **options)

    _replace(owner, name, noted)


class _Stat:
    """Not a function, because older versions of pathlib keep it in a class."""

    def __init__(self, original: "Any") -> None:
        functools.update_wrapper(self, original)
        self._original = original
        for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if original in able:
                able.add(self)

    def __call__(self, path: "Any", *arguments: "Any", **options: "Any") -> "Any":
        try:
            return self._original(path, *arguments, **options)
        except OSError:
            if _following:
                _note(_asked, path)
            raise


def _inside(paths: "Set[Any]") -> "Set[str]":
    whole = (os.path.join(ROOT, path) for path in paths if isinstance(path, str))
    return {name for name in map(_relative, whole) if name}


def _relative(path: str) -> str:
    """Empty outside the repository."""
    real = _real(os.path.normpath(path)) + "/" if (path + "/").startswith(ROOT) else ""
    return (real[len(ROOT) : -1] or ".") if real.startswith(ROOT) else ""


@functools.lru_cache(maxsize=None)
def _real(path: str) -> str:
    """Thousands of paths share a few folders, and `realpath` would look at each folder every time."""
    folder, name = os.path.split(path)
    return os.path.realpath(path) if not name or os.path.islink(path) else os.path.join(_real(folder), name)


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
    elif event == "exec":
        _executing(arguments[0], sys._getframe().f_back)
    elif event in ("object.__getattr__", "object.__setattr__"):
        if type(arguments[0]) is type(place):
            inspected.add(arguments[0])
    elif event in ("os.listdir", "os.scandir"):
        lister = sys._getframe(1).f_code.co_filename
        if lister != _IMPORTER and not any(part in lister for part in _METADATA):
            _note(_listed, arguments[0] or ".")
    elif event in ("sys.settrace", "sys.setprofile", "sys.monitoring.register_callback"):
        _unseen.append("a tracer")
    elif event in _THREADS:
        _unseen.append("a thread")
    elif event in _PROCESSES and os.path.basename(str(arguments[0])) not in _HARMLESS:
        _unseen.append("a process")


def _executing(code: "Any", caller: "Any") -> None:
    if ("*",) in code.co_consts:
        starred.update(name.rpartition(".")[2] for name in code.co_names)
    if code.co_filename.startswith(ROOT):
        path, importer = _relative(code.co_filename), caller and caller.f_back
        if path and path not in modules and importer and importer.f_code.co_filename == _IMPORTER:
            modules[path] = code
        else:
            _read.add(code.co_filename)


def _seeking(finder: "Any", fullname: str, *_: "Any", **__: "Any") -> None:
    if (finder.path + "/").startswith(ROOT):
        stem = os.path.join(finder.path, fullname.rpartition(".")[2])
        _asked.update((stem, stem + ".py"))
