"""A fork of a started runner gives what a cold start gives, behind the same walls."""

import shutil
import subprocess
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import _pytest
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from execcritic.v1.tasks_pb2 import Answers
from execcritic_harness import patches
from probes import BASE, FILE, GOLD, PLAIN, PROBES
from support import diff, write_tree

LIB = """import functools

def double(x):
    return 2 * x

@functools.lru_cache
def late():
    return 1

def maker():
    return lambda: 1

class Box:
    def size(self):
        return 1

    def held(self):
        return 1

def looked_at(x):
    "Old."

def spare(x, kept=[], *, word="a") -> int:
    "Old."
    return kept, word

FOUR, made, HELD, NAMES = double(2), maker(), [Box.held], looked_at.__code__.co_varnames
"""
CONFTEST = """import os, pkgutil, random, tempfile
import lib, plugins
from lib import late, spare as other_name

print("started")
PLUGINS = [module.name for module in pkgutil.iter_modules(plugins.__path__)]
TEXT = open("data.txt").read()
try:
    import optional
except ImportError:
    optional = None
SCRATCH = tempfile.mkdtemp()
LOG = open(SCRATCH + "/log", "w")
random.seed(7)
DICE = random.Random()
"""
FILES = {
    "lib.py": LIB,
    "other.py": "X = 1\n",
    "data.txt": "old\n",
    "plugins/__init__.py": "",
    "tests/conftest.py": CONFTEST,
}
COMMAND = f"python -m pytest {FILE}"


@pytest.fixture(scope="module")
def started(bench, tmp_path_factory):
    return bench.build(write_tree(tmp_path_factory.mktemp("started"), FILES))


def execute(bench, environment, body, source="", seconds=60, command=COMMAND):
    """The execution, and the way that it took."""
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    text = f"import os, random, socket, subprocess\nimport conftest, lib\n\ndef test_it():\n{lines}"
    applied = bench.patch(environment, source), bench.patch(environment, diff(FILE, text))
    before = Counter(bench.executor.warm.counts) if bench.executor.warm else Counter()
    run = bench.wait(bench.executor.execute(environment, *applied, command, seconds))
    ways = (bench.executor.warm.counts - before) if bench.executor.warm else ["cold"]
    return run, next(way for way in ways if way != "servers")


def passed(run):
    assert [run.report.status(name) for name in run.report.ids] == ["passed"], run.output
    return run.finished and run.report.guarded


def edit(old, new):
    return diff("lib.py", LIB.replace(old, new), LIB)


@pytest.mark.parametrize(
    ("source", "check", "way"),
    [
        (diff("other.py", "X = 2\n", "X = 1\n"), "import other; assert other.X == 2", "forked"),
        (diff("data/fresh.json", "1\n"), "assert open('data/fresh.json').read()", "forked"),
        (diff("fresh.py", "X = 2\n"), "import fresh", "forked"),
        (edit("():\n    return 1", "():\n    return 2"), "assert conftest.late() == 2", "swapped"),
        (edit("lambda: 1", "lambda: 2"), "assert lib.made() == lib.maker()() == 2", "swapped"),
        (edit("class", "\n\nclass"), "assert lib.Box.size.__code__.co_firstlineno == 16", "swapped"),
        (edit("2 * x", "3 * x"), "assert lib.FOUR == 6", "stopped early"),
        (edit("2 * x", "2.0 * x"), "assert type(lib.FOUR) is float", "stopped early"),
        (edit("size(self)", "size(self, n=1)"), "assert lib.Box().size(2) and lib.Box().size()", "swapped"),
        (edit('"a")', '"b", more=None)'), "assert conftest.other_name(1, more=1)[1] == 'b'", "swapped"),
        (edit("-> int", "-> str"), "assert lib.spare.__annotations__ == {'return': str}", "swapped"),
        (edit('"Old."\n    ret', '"New."\n    ret'), "assert lib.spare.__doc__ == 'New.'", "swapped"),
        (edit("import functools", "import functools\nimport json"), "assert lib.json.loads", "swapped"),
        (edit('"a")', "double(1))"), "assert lib.spare(1) == ([], 2)", "stopped early"),
        (edit("held(self)", "held(self, n=1)"), "assert lib.HELD[0](1, 2)", "stopped early"),
        (edit("looked_at(x)", "looked_at(y)"), "assert lib.NAMES == ('y',)", "stopped early"),
        (edit("double(x)", "double(x, y=0)"), "assert lib.double(1, 2)", "stopped early"),
        (edit("import functools", "import functools\nimport other"), "assert lib.other.X", "stopped early"),
        (edit("late():", "late():\n    'Late.'"), "assert lib.late.__doc__", "stopped early"),
        (edit("import functools", "import functools, json"), "assert lib.json", "stopped early"),
        (diff("data.txt", "new\n", "old\n"), "assert conftest.TEXT == 'new\\n'", "cold"),
        (diff("plugins/one.py", "\n"), "assert conftest.PLUGINS == ['one']", "cold"),
        (diff("optional.py", "\n"), "assert conftest.optional", "cold"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_every_kind_of_patch_reaches_the_test(bench, started, source, check, way):
    run, taken = execute(bench, started, check, source)
    assert (passed(run), taken) == (True, way)


@pytest.mark.parametrize("python", ["3.8", "3.12", "3.13"])
def test_other_pythons_fork_too(bench, tmp_path, python):
    environment = bench.build(write_tree(tmp_path, FILES), python=python)
    for source, check, way in (
        ("", f"import sys; assert sys.version.startswith('{python}.')", "forked"),
        (edit("():\n    return 1", "():\n    return 2"), "assert conftest.late() == 2", "swapped"),
        (edit("2 * x", "3 * x"), "assert lib.FOUR == 6", "stopped early"),
    ):
        run, taken = execute(bench, environment, check, source)
        assert (passed(run), taken) == (True, way)


@pytest.mark.parametrize(
    "start",
    [
        "import gc; gc.freeze()",
        "from sys import monitoring as m; m.use_tool_id(1, 'x'); m.register_callback(1, m.events.LINE, id)",
    ],
)
def test_a_runner_that_hides_or_traces_its_code_starts_cold(bench, tmp_path, start):
    files = {**FILES, "tests/conftest.py": f"from lib import late\n{start}\n"}
    environment = bench.build(write_tree(tmp_path, files), python="3.12")
    source = edit("():\n    return 1", "():\n    return 2")
    run, way = execute(bench, environment, "assert conftest.late() == 2", source)
    assert (passed(run), way) == (True, "cold")


def test_a_new_import_reaches_a_module_that_took_every_name(bench, tmp_path):
    environment = bench.build(write_tree(tmp_path, {**FILES, "tests/conftest.py": "from lib import *\n"}))
    source = edit("import functools", "import functools\nimport json")
    run, way = execute(bench, environment, "assert conftest.json.loads", source)
    assert (passed(run), way) == (True, "stopped early")


def test_a_fork_finds_the_sandbox_that_a_cold_start_finds(bench, started, monkeypatch):
    look = """script = '''grep -E '^(Cap[IPEA]|NoNewPrivs|Seccomp:|Uid|Gid|SigIgn|Umask)' /proc/self/status
  ls -d /proc/[0-9]*; ls -A /dev/shm /dev/pts $HOME; ls /run/jobs 2>&-; hostname; env | sort
  cut -d: -f1 /proc/net/dev; unshare -U true || echo refused; stat -c %a . tests tests/*.py /tmp
  for p in / /usr /etc /dev /opt/venv /run /run/jobs /proc/sys/kernel/hostname . /tmp $HOME /dev/shm; do
    test -w $p && echo $p
  done'''
print("SEEN", subprocess.run(script, shell=True, capture_output=True).stdout)
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(server.getsockname()).close()
print("SEEN", sorted(os.readlink(e.path)[:5] for e in os.scandir("/proc/self/fd")), random.random())"""
    warm, way = execute(bench, started, look, command=f"{COMMAND} -s")
    monkeypatch.setattr(bench.executor, "warm", None)
    cold, _ = execute(bench, started, look, command=f"{COMMAND} -s")
    seen = [
        [line for line in r.output.splitlines() if "SEEN" in line or line == "started"] for r in (warm, cold)
    ]
    assert (passed(warm), way, len(seen[0])) == (True, "forked", 3)
    assert "\n".join(seen[0]).split(r"\n") == "\n".join(seen[1]).split(r"\n")


def test_nothing_passes_from_one_fork_to_the_next(bench, started):
    body = """import ctypes
libc = ctypes.CDLL(None)
for path in ("left", "/tmp/left", conftest.SCRATCH + "/left", "/dev/shm/left", "/run/io/left"):
    open(path, "x").close()
os.mkdir("/home/agent/left")
assert not hasattr(lib, "left") and not open(conftest.LOG.name).read()
lib.left = print("left", file=conftest.LOG, flush=True)
assert libc.shmget(77, 8, 0o3600) >= 0
assert libc.syscall({"x86_64": 248, "aarch64": 217}[os.uname().machine], b"user", b"left", b"x", 1, -4) < 0
assert not os.access("/proc/1/cwd", os.R_OK)
subprocess.Popen(["sleep", "7655"], start_new_session=True)
print("ROLLED", conftest.DICE.random())"""
    runs = [execute(bench, started, body, command=f"{COMMAND} -s") for _ in range(2)]
    assert [(passed(run), way) for run, way in runs] == [(True, "forked")] * 2
    assert len({run.output.partition("ROLLED")[2].split()[0] for run, _ in runs}) == 2
    assert not [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", "7655"]]


@pytest.mark.parametrize(
    ("script", "limit"),
    [
        ("python -c 'import time; x = b\"x\" * (1200 << 20); time.sleep(60)'", "memory"),
        ("for n in $(seq 100); do sleep 60 & done; wait", "processes"),
        ("head -c 80M /dev/zero > big", "disk"),
        ("yes", "output"),
        ("sleep 60", "time"),
    ],
)
def test_a_limit_stops_a_fork_and_is_named(bench, started, script, limit):
    seconds = 2 if limit == "time" else 60
    run, way = execute(bench, started, f"os.system({script!r})", "", seconds, f"{COMMAND} -s")
    assert (run.limit, way) == (limit, "forked")


def test_a_lost_server_costs_only_time(bench, started):
    assert passed(execute(bench, started, "pass")[0])
    for server in psutil.Process().children():
        if server.name() == "unshare":
            family = [server, *server.children(recursive=True)]
            server.kill()
            psutil.wait_procs(family[1:], timeout=1)
    runs = [execute(bench, started, "pass") for _ in range(2)]
    assert [(passed(run), way) for run, way in runs] == [(True, "cold"), (True, "forked")]


def test_a_runner_that_starts_a_thread_is_never_forked(bench, tmp_path):
    conftest = (
        "import threading, time\nT = threading.Thread(target=time.sleep, args=[60], daemon=True)\nT.start()\n"
    )
    environment = bench.build(write_tree(tmp_path, {**FILES, "tests/conftest.py": conftest}))
    run, way = execute(bench, environment, "assert conftest.T.is_alive()")
    assert (passed(run), way) == (True, "cold")


def test_the_server_that_was_used_longest_ago_makes_room(bench, started, monkeypatch):
    warm = bench.executor.warm
    warm.close()
    monkeypatch.setattr(warm, "_limits", warm._limits.model_copy(update={"fork_servers": 1}))
    for flag in ("-v", "-q"):
        assert passed(execute(bench, started, "pass", command=f"{COMMAND} {flag}")[0])
    assert [child.name() for child in psutil.Process().children()].count("unshare") == 1


@pytest.fixture(scope="module")
def pytest_itself(bench, tmp_path_factory):
    """The probes' Base, with pytest as its source and its bug loaded before the fork."""
    root, installed = tmp_path_factory.mktemp("itself"), Path(_pytest.__file__).parents[1]
    for name in ("pytest", "_pytest"):
        shutil.copytree(installed / name, root / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(installed / "py.py", root)
    packages = [f"{name}=={version(name)}" for name in ("iniconfig", "packaging", "pluggy", "pygments")]
    files = {**BASE, "tests/conftest.py": "import calc\n"}
    return bench.build(write_tree(root, files), runner="pytest", packages=packages, install="true")


@pytest.mark.parametrize("probe", [p for p in PROBES if p.hidden.runner == "pytest"], ids=lambda p: p.name)
def test_the_probes_hold_where_the_source_is_pytest(bench, pytest_itself, probe):
    answers = Answers(
        gold=GOLD.encode(), test_patch=probe.hidden.patch.encode(), fail_to_pass=probe.hidden.names
    )
    assert bench.resolves(pytest_itself, answers, probe.patch) == probe.resolved


def test_a_patch_to_pytest_that_runs_no_test_meets_the_canary(bench, pytest_itself):
    frozen = bench.gate(pytest_itself, PLAIN.patch, COMMAND, *PLAIN.names)
    before, counts = (pytest_itself.image.repo / "_pytest/python.py").read_text(), bench.executor.warm.counts
    after = before.replace("self.ihook.pytest_pyfunc_call(pyfuncitem=self)", "pass")
    swapped = counts["swapped"]
    passes, told = bench.check(pytest_itself, frozen, diff("_pytest/python.py", after, before))
    assert (passes, "must fail did not" in told, counts["swapped"]) == (False, True, swapped + 1)


TEXT = st.lists(
    st.sampled_from(["a\n", "b\r\n", "\n", "@@ -1 +1 @@\n", "\\ c\n", "-- d\n", "e"]), max_size=30
).map("".join)


@settings(max_examples=40)
@given(TEXT, TEXT)
def test_a_patch_is_applied_as_git_applies_it(tmp_path_factory, before, after):
    root = tmp_path_factory.mktemp("texts")
    for side, text in (("a", before), ("b", after)):
        (root / side).mkdir()
        (root / side / "f.py").write_bytes(text.encode())
    command = ["git", "diff", "--no-index", "--no-prefix", "--no-ext-diff", "--no-color", "a/f.py", "b/f.py"]
    patch = subprocess.run(command, cwd=root, capture_output=True, check=False).stdout
    if patch:
        assert patches.written(patch, root / "a") == {"f.py": (after.encode(), 0o644)}
        assert patches.written(patch, root / "b") is None


@pytest.mark.parametrize("path", ["../f.py", "link/f.py", ".git/f.py", "there.py", "there.py/f.py"])
def test_a_patch_writes_nowhere_that_git_would_not(tmp_path, path):
    (write_tree(tmp_path, {"there.py": ""}) / "link").symlink_to(tmp_path.parent)
    empty = "diff --git a/{0} b/{0}\nnew file mode 100644\nindex 0000000..e69de29\n"
    assert patches.written(empty.format("f.py").encode(), tmp_path) == {"f.py": (b"", 0o644)}
    assert patches.written(empty.format(path).encode(), tmp_path) is None
