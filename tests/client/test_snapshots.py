"""What goes into the Base of a local folder. Every credential here is made up, and built from pieces."""

import json
import subprocess
import tarfile

import pytest

from execcritic.client import plans, secret_scan
from execcritic.client.snapshots import snapshot
from execcritic.client.upload import registrations
from execcritic.errors import InputError
from execcritic.inputs.tasks import read_tasks
from execcritic.settings import load_settings
from support import GOLD, PROJECT, task_row, write_rows, write_tree
from support.repositories import committed

NOISE = "q7Zp2Lm9Xc4Vb8Nk1Jh6Gf3Ds5Aw0ErTyUiO"
KEY = "-----BEGIN " + f"OPENSSH PRIVATE KEY-----\n{NOISE}\n"
SECRETS = {
    **dict.fromkeys([".envrc", "prod.env", ".npmrc", ".netrc", "id_ed25519", "deploy/site.pem"], "x"),
    **dict.fromkeys(["credentials.json", "config/secrets.yml", ".aws/config", "a.tfstate"], "x"),
    "deploy_key": KEY,
    "account.json": json.dumps({"private_key": KEY}),
    "notes.md": f"use ghp_{NOISE} to push",
    "src/calc/local.py": f"CLIENT = connect('sk-ant-{NOISE}')",
    "src/calc/site.py": f"SECRET_KEY: str = '{NOISE}'",
    "run.sh": f"export AWS_SECRET_ACCESS_KEY={NOISE}",
    "ids.csv": f"me,AKIA{NOISE[:16].upper()}",
    "db.yml": "password: correcthorse",
    "pip.conf": "index-url = https://me:" + "h0rse@pypi.corp/simple",
    "ask.http": f"Authorization: Bearer {NOISE}",
}
ORDINARY = {
    "src/calc/secrets.py": "token = lexer.next_token()\npassword = os.environ['PASSWORD']\n",
    "src/calc/credentials.py": "SECRET = 'client_secret'\nHEAD = '-----BEGIN " + "PRIVATE KEY-----'\n",
    "src/secrets/token.go": "token := scanner.Token2\n",
    "tests/test_login.py": "login(password='hunter22')\nURL = 'postgres://user:password@localhost/db'\n",
    "ci.yml": "token: ${{ secrets.TOKEN }}\nurl: https://me:${PASS}@host\nmax_token: 10000000\n",
    "templates/reset_password.txt": "Password: {{ link }}",
    "id_rsa.pub": f"ssh-rsa {NOISE}",
}


def git(repo, *arguments):
    identity = ("-c", "user.name=t", "-c", "user.email=t@example.org")
    return subprocess.check_output(
        ["git", "-C", repo, *identity, *arguments], stderr=subprocess.PIPE, text=True
    )


def names_in(log):
    with tarfile.open(max(log.glob("bases/*.tar.gz"), key=lambda path: path.stat().st_mtime_ns)) as tar:
        return set(tar.getnames())


@pytest.mark.parametrize("make", [committed, write_tree])
def test_untracked_credentials_are_left_out_and_named_and_source_stays(tmp_path, caplog, make):
    repo = write_tree(make(tmp_path / "repo", PROJECT), SECRETS | ORDINARY)
    snapshot(repo, tmp_path)
    assert names_in(tmp_path) == {*PROJECT, *ORDINARY}
    told = caplog.text
    assert [name for name in SECRETS if f"{repo / name}: " not in told] == []
    assert told.count("`git add` it") == len(SECRETS)
    assert NOISE not in told


def test_what_git_tracks_stays_and_a_nested_repository_counts_once_it_is_added(tmp_path):
    repo = committed(tmp_path / "repo", {"tests/key.pem": KEY})
    write_tree(committed(repo / "inner", {"a.py": "", "tracked.pem": KEY}), {"b.py": "", "untracked": KEY})
    snapshot(repo, tmp_path)
    assert names_in(tmp_path) == (kept := {"tests/key.pem", "inner/a.py", "inner/b.py"})
    git(repo, "add", "inner")
    snapshot(repo, tmp_path)
    assert names_in(tmp_path) == {*kept, "inner/tracked.pem"}


@pytest.mark.parametrize(
    "data", [f"ghp_{NOISE}".encode("utf-16"), b"\0" * ((1 << 20) - 9) + KEY.encode()], ids=["wide", "far"]
)
def test_a_credential_is_found_wherever_it_lies(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    assert secret_scan.by_content(tmp_path / "file")


@pytest.mark.parametrize("make", [committed, write_tree])
def test_the_commands_own_files_stay_out_even_if_tracked(tmp_path, caplog, make):
    repo, row = tmp_path / "repo", json.dumps(task_row(".")) + "\n"
    own = {"mine": row, "copy.jsonl": row, "calc-1.patch": GOLD, "my.toml": "", "home/stacks/up/log": ""}
    make(repo, PROJECT | own)
    write_tree(repo, {"old/run.json": "", "old/events/superseded/a.pb": "", "log/run.json": ""})
    write_rows(repo / "guesses.json", {"instance_id": "calc-1", "model_patch": GOLD})
    (link := tmp_path / "tasks").symlink_to(repo / "mine")
    (repo / "mine").write_text(json.dumps(task_row(repo)))
    settings = load_settings(repo / "my.toml", {"home": repo / "home"})
    plan = plans.plan_grade(read_tasks(link), settings, str(repo / "calc-1.patch"), None, None)
    registrations(plan, repo / "log")
    assert names_in(repo / "log") == set(PROJECT)
    told = caplog.text
    named = ("mine", "copy.jsonl", "calc-1.patch", "my.toml", "guesses.json", "home", "old", "log")
    assert [name for name in named if f"{repo / name}: " not in told] == []


def test_tracked_rows_about_another_repository_are_fixtures(tmp_path):
    snapshot(committed(tmp_path / "repo", {"rows.jsonl": json.dumps(task_row("elsewhere"))}), tmp_path)
    assert names_in(tmp_path) == {"rows.jsonl"}


def test_a_commit_that_holds_its_own_task_is_refused(tmp_path):
    repo = committed(tmp_path / "repo", {"tasks.jsonl": json.dumps(task_row("."))})

    def register(name):
        environment = {"git": ".", "base_commit": git(repo, "rev-parse", "HEAD").strip()}
        rows = read_tasks(write_rows(repo / "tasks.jsonl", task_row(".", name, environment=environment)))
        return registrations(plans.plan_grade(rows, load_settings(), "gold", None, None), tmp_path)

    assert len(register("a-later-task")) == 1
    with pytest.raises(InputError, match="a commit that holds that task"):
        register("calc-1")
