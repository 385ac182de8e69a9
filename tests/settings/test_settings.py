import pytest

from execcritic.errors import InputError
from execcritic.settings import load_settings, read_by


def test_a_secret_loses_the_newline_of_the_file_that_it_came_from(monkeypatch):
    monkeypatch.setenv("EXECCRITIC_API_KEY", "key\n")
    monkeypatch.setenv("EXECCRITIC_KAFKA__PASSWORD", "word\r\n")
    settings = load_settings()
    assert settings.endpoint("test").api_key.get_secret_value() == "key"
    assert settings.kafka.password.get_secret_value() == "word"


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("EXECCRITIC_BUDGET_TOKENS", "Did you mean EXECCRITIC_BUDGET__TOKENS?"),
        ("EXECCRITIC_BUDGET__TOKEN", "Did you mean EXECCRITIC_BUDGET__TOKENS?"),
        ("execcritic_modle", "Did you mean EXECCRITIC_MODEL?"),
        ("EXECCRITIC_MAX_REVISIONS", "Did you mean EXECCRITIC_RULES__MAX_REVISIONS?"),
        ("EXECCRITIC_WORKERS__MAX", "Did you mean EXECCRITIC_WORKERS?"),
        ("EXECCRITIC_PORT", "Unset it."),
    ],
)
def test_an_unknown_variable_is_refused_by_name(monkeypatch, name, cure):
    monkeypatch.setenv(name, "1000")
    with pytest.raises(InputError) as raised:
        load_settings()
    assert str(raised.value) == f"{name} is not a setting. {cure}"


def test_variables_of_the_project_of_kubernetes_and_of_tables_are_known(monkeypatch):
    link = "tcp://10.0.0.1:50051"
    for name, value in {
        "SEAT": "a",
        "PLAYER": "a",
        "SOURCE": "a",
        "LEFT_EMPTY": "",
        "SERVICE_HOST": "10.0.0.1",
        "HARNESS_SERVICE_PORT_GRPC": "50051",
        "TEST_AGENT_PORT": link,
        "KAFKA_BOOTSTRAP_PORT_9093_TCP": link,
        "KAFKA_BOOTSTRAP_PORT_9093_TCP_PROTO": "tcp",
        "SANDBOX__KUBERNETES__NODE_SELECTOR__POOL": "a",
        "endpoints__large__url": "http://localhost/v1",
    }.items():
        monkeypatch.setenv(f"EXECCRITIC_{name}", value)
    assert list(load_settings().endpoints) == ["large"]


def test_only_a_service_that_calls_a_model_reads_its_key():
    for service in ("harness", "judge"):
        assert {"kafka", "sandbox"} <= read_by(service)
        assert not {"api_key", "model_url", "endpoints"} & read_by(service)
    for service in ("test-agent", "repair-agent", "learner"):
        assert {"kafka", "api_key", "model_retries"} <= read_by(service)
        assert not {"sandbox", "test_api_key", "repair_api_key"} & read_by(service)
