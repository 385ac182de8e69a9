"""The demo's task, a real bug in humanize 4.9.0, and the turns that stand in for a model."""

import itertools
from pathlib import Path

from execcritic.inputs.tasks import EnvironmentRow, TaskRow
from execcritic.settings import Settings
from execcritic_cli.demo.server import Json, call, is_test_agent, turn_of

TASK = TaskRow(
    instance_id="humanize-naturalsize",
    problem_statement="""naturalsize(999_999) gives '1000.0 kB' instead of '1.0 MB'

A size just under a unit's boundary is rounded up to the boundary but keeps the smaller unit:

    >>> humanize.naturalsize(999_999)
    '1000.0 kB'

When the number that is shown reaches the next unit, that unit should be used. Binary sizes have the
same fault.
""",
    environment=EnvironmentRow(
        sdist="humanize==4.9.0",
        sha256="582a265c931c683a7e9b8ed9559089dea7edcf6cc95be39a3cbc2c5d5ac2bcfa",
        packages=["pytest==8.3.5"],
        install="uv pip install -e .",
    ),
)

_SOURCE = "src/humanize/filesize.py"
_TEST_FILE = "tests/test_rollover.py"
_TEST = """from humanize import natural_size as naturalsize


def test_decimal_size_moves_to_the_next_unit():
    assert naturalsize(999_999) == "1.0 MB"
    assert naturalsize(999_949) == "999.9 kB"


def test_binary_size_moves_to_the_next_unit():
    assert naturalsize(1024**2 - 1, binary=True) == "1.0 MiB"
    assert naturalsize(1010 * 1024, binary=True) == "1010.0 KiB"
"""
_SUBMIT_TEST = call(
    "submit_test",
    command=f"python -m pytest {_TEST_FILE}",
    contract={
        "entrypoint": "humanize.naturalsize",
        "trigger": "a size that rounds up to 1000 of a decimal unit, or 1024 of a binary one",
        "expected_output": "1.0 of the next unit, while smaller sizes keep theirs",
        "issue_evidence": ["When the number that is shown reaches the next unit, that unit should be used"],
        "alternative_hypotheses": ["Binary sizes move on at 1000 too; but 1010 KiB is less than 1 MiB"],
        "non_assertions": ["sizes beyond the largest unit"],
        "test_nodes": [
            f"{_TEST_FILE}::test_decimal_size_moves_to_the_next_unit",
            f"{_TEST_FILE}::test_binary_size_moves_to_the_next_unit",
        ],
    },
)

_TEST_TURNS = (
    call(
        "bash",
        "First I reproduce it.",
        command='python -c "import humanize; print(humanize.naturalsize(999_999))"',
    ),
    call(
        "bash", "I will test both sides of each boundary.", command=f"cat > {_TEST_FILE} <<'END'\n{_TEST}END"
    ),
    _SUBMIT_TEST,
    call(
        "bash",
        "That failure was my import, not the bug.",
        command=f"sed -i 's/natural_size as //' {_TEST_FILE}",
    ),
    _SUBMIT_TEST,
)
_REPAIR_TURNS = (
    call("bash", command=f"tail -n 25 {_SOURCE}"),
    call(
        "bash",
        "The unit is chosen before rounding. I will compare the rounded number instead.",
        command=f"sed -i 's|if abs_bytes < unit:|if round(base * abs_bytes / unit, 1) < 1000:|' {_SOURCE}",
    ),
    call("submit_patch"),
    call(
        "bash",
        "1010 KiB must stay in KiB: a binary unit ends at 1024, not at 1000.",
        command=f"sed -i 's|, 1) < 1000:|, 1) < base:|' {_SOURCE}",
    ),
    call("bash", command="python -m pytest -q -p no:cacheprovider tests/test_filesize.py"),
    call("submit_patch"),
)


def reply(request: Json) -> Json:
    turns = _TEST_TURNS if is_test_agent(request) else _REPAIR_TURNS
    return turns[min(turn_of(request), len(turns) - 1)]


def scripted(settings: Settings, url: str) -> Settings:
    """Keeps what the settings say of this machine, and nothing that they say of models."""
    kept = ("home", "cache", "store", "java", "maven_mirror", "conda_channel", "sandbox")
    return Settings.model_construct(
        **{name: getattr(settings, name) for name in kept}, model="scripted", model_url=url
    )


def new_folder() -> Path:
    return next(
        path for number in itertools.count(1) if not (path := Path("execcritic-demo", str(number))).exists()
    )
