"""Each data set's rows, in our keys. They are told apart by the keys that they have."""

import json
import re
import shlex
from itertools import takewhile

from execcritic.inputs.rows import Raw, as_list, first, lowered
from execcritic.inputs.supplied import CandidateRow
from execcritic.runners.commands import runner_of_command

_CANDIDATE_KEYS = ("patch_classification_patches", "patch_candidates", "candidate_patches", "patches")
_EVALUATION = re.compile(r"Start Test Output'?\n(.*?)\n[^\n]*End Test Output", re.DOTALL)
_TIMING = re.compile(r"\s+(\(\s*\d[\d.]*\s*m?s\s*\)|\[\s*\d[\d.]*\s*m?s\s*\])$")
_RUNNER_WORDS = re.compile(r"(.*/)?(pytest|py\.test|test|jest|vitest|ctest|mvn[dw]?)")
_PARSERS = {"gotest": "go", "googletest": "ctest", "immutable_js": "jest"}
_PYTEST_PARSERS = (
    "astroid astropy flask marshmallow matplotlib pvlib pydicom pylint pytest pyvista requests "
    "scikit seaborn sphinx sqlfluff xarray"
)
_GYM = (
    "bokeh/bokeh conan-io/conan dask/dask facebookresearch/hydra getmoto/moto iterative/dvc "
    "modin-project/modin pandas-dev/pandas project-monai/monai pydantic/pydantic python/mypy"
)


def translate(row: Raw) -> Raw:
    if "fix_patch" in row and "org" in row:
        row = _multi_swe_bench(row)
    name, repo = str(row.get("instance_id", "")), str(row.get("repo") or "")
    image = {
        "name": first(row, "image", "image_name", "docker_image", "image_url"),
        "workdir": row.get("workdir"),
    }
    config = row.get("install_config") or {}
    config = json.loads(config) if isinstance(config, str) else config
    changes: Raw = {"candidates": _candidates(row), "problem_statement": _issue(row)}
    if "org" in row:
        # These images hold the fix, the tests and the scripts that name them.
        image["remove"] = ["/home/*.patch", "/home/*.sh"]
    elif row.get("dockerhub_tag"):
        image |= {"name": f"jefzda/sweap-images:{row['dockerhub_tag']}", "workdir": "/app"}
        image["revision"] = row.get("base_commit")
    elif repo.startswith("swesmith/"):
        image["revision"] = row.get("base_commit") or name
        changes["gold_reversed"] = True
    elif "base_image_name" in config:
        image["workdir"] = image["workdir"] or f"/{repo.partition('/')[2]}"
    elif (
        not image["name"]
        and "/" in repo
        and "version" in row
        and not isinstance(row.get("environment"), dict)
    ):
        gym = repo.lower() in _GYM.split()
        owner, joint = ("xingyaoww", "_s_") if gym else ("swebench", "_1776_")
        image["name"] = f"{owner}/sweb.eval.x86_64.{name.replace('__', joint).lower()}:latest"
    image["revision"] = image.get("revision") or row.get("parent_commit")
    if "base_image_name" in config:
        for key in ("fail_to_pass", "pass_to_pass"):
            changes[key] = [_TIMING.sub("", test) for test in as_list(row.get(key) or [])]
    changes["test_patch"] = first(row, "test_patch", "f2p_patch")
    changes["image"] = {**image, **_tests(row, config)} if image["name"] else None
    return {**row, **changes}


def _multi_swe_bench(row: Raw) -> Raw:
    issues = row.get("resolved_issues") or [row]
    fixed = [test for key in ("f2p_tests", "s2p_tests", "n2p_tests") for test in row.get(key) or ()]
    return {
        "problem_statement": "\n\n".join(
            f"{issue['title']}\n\n{issue.get('body') or ''}" for issue in issues
        ),
        "patch": row["fix_patch"],
        "fail_to_pass": fixed,
        "pass_to_pass": list(row.get("p2p_tests") or ()),
        "image": f"mswebench/{row['org']}_m_{row['repo']}:pr-{row['number']}".lower(),
        "workdir": f"/home/{row['repo']}",
        **row,
    }


def _issue(row: Raw) -> object:
    """Returns a row's issue, with any new names that its data set tells the solver of."""
    issue = first(row, "problem_statement", "text")
    if not isinstance(issue, str):
        return issue
    if not row.get("dockerhub_tag"):
        return f"{issue}\n\nInterface:\n{row['interface']}" if row.get("interface") else issue
    more = [f"{key.title()}:\n{_unquoted(row[key])}" for key in ("requirements", "interface") if row.get(key)]
    return "\n\n".join([_unquoted(issue), *more])


def _unquoted(text: str) -> str:
    """Decodes a text that is held as a JSON string, as some of SWE-bench Pro's are."""
    try:
        return str(json.loads(text, strict=False)) if text.startswith('"') else text
    except ValueError:
        return text


def _candidates(row: Raw) -> list[Raw]:
    listed = first(row, *_CANDIDATE_KEYS) or []
    listed = json.loads(listed) if isinstance(listed, str) else listed
    return [
        {**candidate, "instance_id": row.get("instance_id")}
        for entry in ([listed] if isinstance(listed, dict) else listed)
        if entry.get("source_type") != "gold"
        for candidate in CandidateRow.translate(lowered(entry))
    ]


def _tests(row: Raw, config: Raw) -> Raw:
    """Finds the runner, the call that agents see, and the rest of the call, which names hidden tests."""
    given = config.get("test_cmd") or "".join(_EVALUATION.findall(row.get("eval_script") or "")[:1])
    lines = given if isinstance(given, list) else [given]
    calls = [call.strip("() ") for line in lines for call in re.split(r"&&|\s\|\s|\n|;\s", line)]
    call = next(
        (call for call in calls if runner_of_command(call)),
        next((call for call in calls if "test" in call), ""),
    )
    parser = (
        str(config.get("log_parser") or row.get("log_parser") or "")
        .removeprefix("parse_")
        .removeprefix("log_")
    )
    by_parser = _PARSERS.get(parser, parser)
    if parser.partition("_")[0] in _PYTEST_PARSERS.split():
        by_parser = "pytest"
    runner = by_parser if by_parser in ("pytest", "django", "sympy") else runner_of_command(call) or by_parser
    words = shlex.split(call)
    end = next((n + 1 for n, word in enumerate(words) if _RUNNER_WORDS.fullmatch(word)), 0)
    targets = (
        as_list(row.get("selected_test_files_to_run") or []) if row.get("repo_language") == "python" else []
    )
    if not end or runner in ("django", "sympy") or words[0] == "tox":
        return {"runner": runner, "test_targets": targets}
    own, rest = words[:end], words[end:]
    if runner == "maven":
        shown = [word for word in rest if not word.startswith("-Dtest")]
    elif runner == "pytest":
        # The lists of tests name the files to run.
        shown = [word for word in rest if not re.match(r"(?!-)(\S*\.py\b|[\w.-]+/|test\w*$)", word)]
    else:
        shown = list(takewhile(lambda word: word in ("run", "--", "-v", "--test-dir", "build"), rest))
        targets = rest[len(shown) :]
    return {"runner": runner, "test_command": shlex.join(own + shown), "test_targets": targets}
