"""Runs in swebench's own environment. Given null it prints its constants, and given logs its verdicts."""

import json
import sys
import tempfile

from swebench.harness import constants, grading, run_evaluation
from swebench.types import TestSpec

PARSERS = {"pytest": "parse_log_pytest", "unittest": "parse_log_django"}


def resolved(runner: str, gold_log: str, log: str) -> bool:
    """The tests to pass are those that its own parser sees pass on Gold, as when its data sets were made."""
    spec = TestSpec("task", "", [], "", "", [], [], PARSERS[runner], "pass_and_fail")
    with tempfile.NamedTemporaryFile("w") as on_gold, tempfile.NamedTemporaryFile("w") as on_patch:
        print(gold_log, file=on_gold, flush=True)
        print(log, file=on_patch, flush=True)
        statuses, _ = grading.get_logs_eval(spec, on_gold.name)
        spec.FAIL_TO_PASS = [name for name, status in statuses.items() if status == "PASSED"]
        prediction = {"instance_id": "task", "model_patch": "given"}
        return bool(grading.get_eval_report(spec, prediction, on_patch.name, False)["task"]["resolved"])


if (logs := json.load(sys.stdin)) is None:
    markers = {"start": constants.START_TEST_OUTPUT, "end": constants.END_TEST_OUTPUT}
    markers |= {"exit": constants.TEST_EXIT_CODE, "not_applied": constants.APPLY_PATCH_FAIL}
    print(json.dumps({"apply": run_evaluation.GIT_APPLY_CMDS, **markers}))
else:
    print(json.dumps([resolved(*entry) for entry in logs]))
