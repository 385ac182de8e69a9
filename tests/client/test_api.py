import os
import re
import subprocess
import sys
from pathlib import Path

from support import Script, task_row, write_rows

PAGE = Path(__file__).parents[2] / "docs" / "api.md"


def test_the_manuals_examples_run(cli, models, project, tmp_path):
    write_rows(tmp_path / "tasks.jsonl", task_row(project))
    models.scripts["my-model"] = Script()
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL))
    env = {**os.environ, "EXECCRITIC_HOME": str(cli.home), "EXECCRITIC_MODEL_URL": models.server.url}
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for printed in (
        *("calc-1 ['PASS'] True None\n", "[True]\n", "the frozen test passed at Round 0. Resolved.\n"),
        *("+    return sum(values) / len(values)\n", "'name': 'bash'", "[1.0]\nrescued 0, harmed 0, of 1\n"),
    ):
        assert printed in done.stdout
