"""The Compose file and the images. No container can start here, so its services run as processes."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from execcritic.bus.topics import USERS
from execcritic.settings import load_settings
from execcritic.stack import processes
from execcritic.stack.local import SERVICES
from support import Script, read_rows, task_row, wait_until, write_rows
from support.apiserver import require
from support.charts import ROOT, start_broker


@pytest.fixture
def compose(tmp_path):
    """The services as Compose reads them after ./setup."""
    require("docker-compose", "openssl")
    folder = shutil.copytree(
        ROOT / "infra/compose", tmp_path / "compose", ignore=shutil.ignore_patterns(".env", "tls")
    )
    how = {"cwd": folder, "env": {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}}
    subprocess.check_output(["./setup"], **how)
    first = (folder / ".env").read_text()
    subprocess.check_output(["./setup"], **how)
    assert (folder / ".env").read_text() == first
    return json.loads(subprocess.check_output(["docker-compose", "config", "--format=json"], **how))[
        "services"
    ]


def test_the_broker_has_the_users_of_the_rights_table_and_each_service_only_its_own(compose):
    given = compose["kafka"]["environment"]
    passwords = {k[9:].lower().replace("_", "-"): v for k, v in given.items() if k.startswith("PASSWORD_")}
    assert passwords.keys() == {"admin", *USERS}
    for name in SERVICES:
        assert [user for user, password in passwords.items() if password in json.dumps(compose[name])] == [
            name
        ]
        assert ("docker.sock" in json.dumps(compose[name])) == (name in ("harness", "judge"))


@pytest.mark.slow
def test_its_services_complete_an_episode(compose, models, project, alone, tmp_path):
    broker, bootstrap = start_broker(tmp_path / "kafka", load_settings(), compose["kafka"]["environment"])
    (cluster,), children = processes.free_addresses(1), []
    tls = tmp_path / "compose/tls"
    moved = {"KAFKA__BOOTSTRAP": bootstrap, "METRICS_LISTEN": "127.0.0.1:0", "LISTEN": cluster}
    moved |= {"MODEL_URL": models.server.url, "SANDBOX__BACKEND": "bubblewrap", "STORE": tmp_path / "store"}
    moved |= {"TLS__CERT_FILE": tls / "tls.crt", "TLS__KEY_FILE": tls / "tls.key"}
    try:
        for name in ("provision", *SERVICES):
            given = compose[name]["environment"].items()
            env = os.environ | {
                key: str(moved.get(key.removeprefix("EXECCRITIC_"), value)) for key, value in given
            }
            env["EXECCRITIC_HOME"] = str(tmp_path / name)
            words = compose[name].get("entrypoint") or ["python", "-m", "execcritic_cli"]
            argv = [sys.executable, *words[1:], *(compose[name].get("command") or ())]
            children.append(processes.start(argv, env, tmp_path / f"{name}.log", die_with_parent=True))
        wait_until(lambda: "serving" in children[1].log_tail(), 600)
        env = {"EXECCRITIC_TLS__CA_FILE": str(tls / "tls.crt")}
        env["EXECCRITIC_TOKEN"] = compose["harness"]["environment"]["EXECCRITIC_TOKEN"]
        tasks = write_rows(tmp_path / "tasks.jsonl", task_row(project))
        alone(
            "run", tasks, *models.flags(Script())[:2], "--cluster", cluster, "--out", tmp_path / "log", **env
        )
    finally:
        processes.stop([*children, broker], gently=False)
    assert read_rows(tmp_path / "log/results.jsonl")[0]["resolved"]
