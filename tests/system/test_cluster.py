"""A harness as it is deployed: behind TLS and a token, scraped, and driven by commands that do not wait."""

import asyncio
import threading
import time
import urllib.request

import pytest
import trustme
from prometheus_client.parser import text_string_to_metric_families

from execcritic.logs import Log, find_logs
from execcritic.settings import load_settings
from execcritic.stack import processes
from execcritic.stack.local import SERVICES, Stack
from support import FIX, Cli, Script, bash, finish, read_rows, task_row, wait_until, write_rows
from support.replicas import sleeping

TOKEN = "a-token-of-some-length"


class Cluster:
    def __init__(self, folder, models):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "harness.pem")
        self.models, self.cli = models, Cli(folder / "client")
        (self.metrics_address,) = processes.free_addresses(1)
        self.harness_env = {
            "EXECCRITIC_TLS__CERT_FILE": str(folder / "harness.pem"),
            "EXECCRITIC_TLS__KEY_FILE": str(folder / "harness.pem"),
            "EXECCRITIC_TOKEN": TOKEN + "\n",
            "EXECCRITIC_METRICS_LISTEN": self.metrics_address,
            "EXECCRITIC_DRAIN_SECONDS": "100",
        }
        flags = {"home": folder / "home", "model_url": models.server.url, "workers": 2}
        self.stack = Stack(load_settings(flags=flags), "cluster")
        asyncio.run(self.stack.start(SERVICES[1:], die_with_parent=True))
        (self.stack.addresses["harness"],) = processes.free_addresses(1)
        self.env = {
            "EXECCRITIC_CLUSTER": self.stack.addresses["harness"],
            "EXECCRITIC_TLS__CA_FILE": str(folder / "ca.pem"),
            "EXECCRITIC_TOKEN": TOKEN,
        }
        self.start_harness()

    def start_harness(self):
        self.stack.start_service("harness", die_with_parent=True, env=self.harness_env)
        wait_until(lambda: self.stack.check() or self.get("/readyz") is not None)

    def get(self, path):
        try:
            with urllib.request.urlopen(f"http://{self.metrics_address}{path}") as response:
                return response.read().decode()
        except OSError:
            return None

    def metric(self, name, **labels):
        samples = [s for f in text_string_to_metric_families(self.get("/metrics")) for s in f.samples]
        (value,) = (s.value for s in samples if s.name == name and labels.items() <= s.labels.items())
        return value

    def model(self, script):
        return self.models.flags(script)[:2]

    def __call__(self, *arguments, status=0, **env):
        return self.cli(*arguments, status=status, **self.env | env)


@pytest.fixture(scope="module")
def deployed(tmp_path_factory, models):
    deployed = Cluster(tmp_path_factory.mktemp("cluster"), models)
    yield deployed
    deployed.stack.stop(keep=False)


@pytest.fixture
def tasks(project, tmp_path):
    return write_rows(tmp_path / "tasks.jsonl", task_row(project))


def test_a_service_does_not_listen_beyond_loopback_unguarded(alone):
    output = alone(
        "serve", "judge", "--listen", "0.0.0.0:0", status=2, EXECCRITIC_KAFKA__BOOTSTRAP="127.0.0.1:1"
    )
    assert "without tls.cert_file and tls.key_file and token" in output


def test_only_the_token_opens_the_api(deployed):
    assert "0 episodes running, 0 waiting" in deployed("status")
    assert "the token is wrong" in deployed(
        "status", status=2, EXECCRITIC_TOKEN="another-token-of-some-length"
    )


def test_a_detached_run_is_watched_cancelled_fetched_and_archived(deployed, tasks, tmp_path):
    released, log, shelf = threading.Event(), tmp_path / "log", tmp_path / "shelf"
    usage = {"usage": {"prompt_tokens": 100, "completion_tokens": 7}}
    script = Script(repair=[lambda _: released.wait(300) and FIX[0] | usage, FIX[1] | usage])
    arguments = ["run", tasks, "--out", log, "--samples", 3, "--tests", "oracle", *deployed.model(script)]
    deployed(*arguments, "--detach")
    archiving = deployed.cli.start("archive", shelf, **deployed.env)
    wait_until(lambda: len(script.requests["repair"]) == 2 and (shelf / "_cursor.json").exists())
    wait_until(lambda: "Episodes: 3, 2 playing, 1 waiting" in deployed("status", log))
    deployed("fetch", log)
    assert [deployed.metric(f"execcritic_episodes_{what}") for what in ("running", "waiting")] == [2, 1]
    (waiting,) = (name for name in Log(log).episode_ids() if not Log(log).episode(name).state.started)
    assert "cancelled: 1" in deployed("cancel", log, waiting)
    wait_until(lambda: list(shelf.glob("*/events/*.pb")))
    archiving.kill()
    finish(archiving, -9)

    released.set()
    assert "2 finished, 1 masked" in deployed("fetch", log, "--wait", status=3)
    assert deployed.metric("execcritic_episodes_ended_total", ending="passed", masked="false") == 2
    assert deployed.metric("execcritic_episodes_ended_total", ending="cancelled", masked="true") == 1
    assert deployed.metric("execcritic_verdicts_total", verdict="PASS") == 2
    assert deployed.metric("execcritic_tokens_total", role="repair", kind="completion") == 4 * 7
    assert deployed.metric("execcritic_events_set_aside_total") == 0

    deployed(*arguments)
    deployed("archive", shelf, "--once")
    deployed("fetch", tmp_path / "copy", "--run", Log(log).run_id)
    assert [row["resolved"] for row in read_rows(log / "results.jsonl")] == [True] * 3
    assert read_rows(shelf / Log(log).run_id / "results.jsonl") == read_rows(log / "results.jsonl")
    for copy in (*find_logs(shelf), Log(tmp_path / "copy")):
        assert copy.results() == Log(log).results()
        assert [p.read_bytes() for p in copy.folder.glob("bases/*")] == [
            p.read_bytes() for p in log.glob("bases/*")
        ]


def test_a_draining_harness_finishes_its_command_and_the_run_goes_on(deployed, tasks, tmp_path):
    script = Script(repair=[bash("sleep 2"), *FIX])
    arguments = ["run", tasks, "--out", tmp_path / "log", "--tests", "none", *deployed.model(script)]
    command, harness = deployed.cli.start(*arguments, **deployed.env), deployed.stack.children["harness"]
    wait_until(lambda: sleeping(harness))
    harness.process().terminate()
    wait_until(lambda: deployed.get("/readyz") is None)
    assert deployed.get("/healthz") is not None
    wait_until(lambda: not harness.process())
    stopped_at = time.time()
    deployed.start_harness()
    finish(command)
    (episode,) = Log(tmp_path / "log")
    ran = [step.event for step in episode.steps if step.turn]
    assert [event.time.ToMilliseconds() / 1000 < stopped_at for event in ran] == [True, False, False]
    assert episode.result().resolved


def test_provisioning_is_safe_to_repeat_and_never_reshapes_a_topic(deployed):
    login = deployed.stack.login("admin")
    env = {
        "EXECCRITIC_KAFKA__BOOTSTRAP": login.bootstrap,
        "EXECCRITIC_KAFKA__USER": "admin",
        "EXECCRITIC_KAFKA__PASSWORD": login.password.get_secret_value(),
    }
    assert "New topics: 0" in deployed("provision", "--partitions", 1, "--replicas", 1, **env)
    assert "has 1 partitions" in deployed("provision", "--partitions", 8, "--replicas", 1, status=2, **env)
