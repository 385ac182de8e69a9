"""What a stack gives its services, and which commands may use one that is up."""

import pytest

from execcritic.settings import load_settings
from execcritic.stack import services
from execcritic.stack.local import SERVICES, UP, Stack


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_gets_only_its_own_secrets(name, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "secret-github")
    keys = {
        "test_api_key": "secret-test-agent",
        "repair_api_key": "secret-repair-agent",
        "token": "secret-api",
    }
    given = services.environment(name, load_settings(flags=keys)).values()
    secrets = [value for value in given if value.startswith("secret-")]
    assert secrets == ([f"secret-{name}"] if name.endswith("-agent") else [])


@pytest.mark.parametrize(
    ("flags", "suits"),
    [
        ({}, True),
        ({"model_api": "ours:Api"}, False),
        ({"endpoints": {"other": {"api": "ours:Api"}}}, False),
        ({"runners": {"tap": "ours:Tap"}}, False),
        ({"sandbox": {"options": {"size": 1}}}, False),
    ],
)
def test_a_stack_that_lacks_a_plug_in_is_not_used(stack, flags, suits):
    settings = load_settings(flags={"home": stack.folder.parents[1], **flags})
    assert Stack(settings, UP).suits(["test"]) == suits
