"""Settings. A flag beats the environment, which beats the TOML file, which beats the default."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import platformdirs
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, ValidationError
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from execcritic.errors import InputError
from execcritic.protocol.rewards import RewardSettings
from execcritic.protocol.rules import Rules
from execcritic.reading import read_file
from execcritic.settings.sandbox import SandboxSettings as SandboxSettings
from execcritic.settings.training import TrainSettings
from execcritic.settings.variables import PREFIX, refuse_unknown

DEFAULT_ENDPOINT = "default"
"""The name under which an agent holds the endpoint that the model flags describe."""
SEAT_ENDPOINT = "seat"
"""Where a policy names this endpoint, no model is called, and the seat is left open to an outside player."""


def _model_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("give a URL such as http://localhost:8000/v1")
    if "@" in parts.netloc or parts.query:
        raise ValueError("the URL may hold no password or query; put the key in EXECCRITIC_API_KEY")
    return url.rstrip("/")


ModelUrl = Annotated[str, AfterValidator(_model_url)]
Secret = Annotated[SecretStr, AfterValidator(lambda secret: SecretStr(secret.get_secret_value().strip()))]
"""A Kubernetes Secret that was made from a file ends in a newline."""
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class KafkaSettings(_Section):
    bootstrap: str = ""
    user: str = ""
    password: Secret = SecretStr("")
    tls: bool = False
    ca_file: str | None = None
    instance_id: str | None = None
    """Static membership: a restarted replica takes its partitions back at once."""
    session_seconds: int = Field(default=30, ge=1)
    connect_seconds: int = Field(default=120, ge=1)


class TlsSettings(_Section):
    cert_file: Path | None = None
    key_file: Path | None = None
    ca_file: Path | None = None
    """For a client. Without it, the system's authorities are trusted."""
    server_name: str | None = None
    """The name in the server's certificate, where it is reached under another."""


class LearnerSettings(_Section):
    address: str | None = None
    token: SecretStr | None = None
    node: int | None = Field(default=None, ge=0)
    nodes: int = Field(default=1, ge=1)


class Endpoint(_Section):
    url: ModelUrl | None = None
    """None leaves it to the openai client: OPENAI_BASE_URL, or OpenAI itself."""
    api_key: Secret | None = None
    api: str | None = None
    """The model API that it speaks. None means `model_api`."""


class Price(_Section):
    """Of a million tokens, in any one currency."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)


class BudgetSettings(_Section):
    tokens: int | None = Field(default=None, ge=1, lt=2**63)
    money: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    seconds: int | None = Field(default=None, ge=1, lt=2**31)


class JobSettings(TrainSettings):
    """What a training job carries to its learner: the `train` settings, and the budget of its command."""

    budget: BudgetSettings = BudgetSettings()
    prices: dict[str, Price] = Field(default_factory=dict)


class Settings(BaseSettings):
    """`docs/settings.md` describes each field."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        frozen=True,
        extra="forbid",
    )

    home: Folder = Field(default_factory=lambda: platformdirs.user_state_path("execcritic"))
    cache: Folder = Field(default_factory=lambda: platformdirs.user_cache_path("execcritic"))
    store: str | None = None
    cluster: str | None = None
    java: str | None = None
    maven_mirror: str | None = None
    conda_channel: str = "conda-forge"

    model: str | None = None
    model_url: ModelUrl | None = None
    api_key: Secret | None = None
    test_model: str | None = None
    test_model_url: ModelUrl | None = None
    test_api_key: Secret | None = None
    repair_model: str | None = None
    repair_model_url: ModelUrl | None = None
    repair_api_key: Secret | None = None
    test_endpoint: str = DEFAULT_ENDPOINT
    repair_endpoint: str = DEFAULT_ENDPOINT
    seats: Literal["test", "repair", "both"] | None = None
    test_prompt: str = ""
    repair_prompt: str = ""
    actions: Literal["tools", "text"] = "tools"
    temperature: float | None = Field(default=None, ge=0)
    model_api: str = "openai-chat"
    """The model API: a built-in name, or the path of a plug-in."""
    model_retries: int = Field(default=6, ge=0)
    model_seconds: float = Field(default=600, gt=0)
    endpoints: dict[str, Endpoint] = {}
    prices: dict[str, Price] = {}

    listen: str = "127.0.0.1:0"
    token: SecretStr | None = None
    tls: TlsSettings = TlsSettings()
    metrics_listen: str | None = None
    drain_seconds: float = Field(default=0, ge=0)
    agents: dict[Literal["test", "repair"], str] = {}
    workers: int = Field(default=8, ge=1)
    retries: int = Field(default=1, ge=0, le=100)
    """How often a run tries a masked episode again."""
    patience_seconds: float = Field(default=7200, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**32)

    preset: Literal["paper", "guarded"] | None = None
    checks: int | None = Field(default=None, ge=1, le=32)
    runners: dict[str, str] = {}
    """More test runners: the path of a plug-in, by the name that tasks give as `runner`."""
    kafka: KafkaSettings = KafkaSettings()
    sandbox: SandboxSettings = Field(default_factory=SandboxSettings)
    learner: LearnerSettings = LearnerSettings()
    budget: BudgetSettings = BudgetSettings()
    rules: Rules = Rules()
    rewards: RewardSettings = RewardSettings()
    train: TrainSettings = TrainSettings()

    _file: Path | None = None

    @property
    def file(self) -> Path | None:
        """Where `load_settings` looked for the TOML file."""
        return self._file

    @property
    def store_url(self) -> str:
        return self.store or str(self.home / "store")

    def endpoint(self, role: Literal["test", "repair"]) -> Endpoint:
        """What the model flags say for a role."""
        url = self.test_model_url if role == "test" else self.repair_model_url
        key = self.test_api_key if role == "test" else self.repair_api_key
        return Endpoint(url=url or self.model_url, api_key=key or self.api_key)


def load_settings(config: Path | None = None, flags: Mapping[str, Any] | None = None) -> Settings:
    """Never reads a file from the current folder: a repository must not be able to redirect a key."""
    refuse_unknown(os.environ, Settings)
    named = config or os.environ.get("EXECCRITIC_CONFIG")
    path = Path(named) if named else platformdirs.user_config_path("execcritic") / "config.toml"
    try:
        from_file = tomllib.loads(read_file(path).decode("utf-8-sig")) if named or path.exists() else {}
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read the settings in {path}: {error}. It must be TOML, in UTF-8.") from None

    class Layered(Settings):
        @classmethod
        def settings_customise_sources(  # type: ignore[override]
            cls,
            settings_cls: type[BaseSettings],
            init_settings: PydanticBaseSettingsSource,
            env_settings: PydanticBaseSettingsSource,
            **unused: PydanticBaseSettingsSource,
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            return init_settings, env_settings, InitSettingsSource(settings_cls, from_file)

    try:
        settings = Layered(**(flags or {}))
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise InputError(f"bad setting: {faults}. Check the flags, EXECCRITIC_* and {path}.") from None
    except SettingsError as error:
        raise InputError(f"bad setting in the environment: {error}. A whole section must be JSON.") from None
    settings._file = path.absolute()
    return settings


def as_environment(settings: Settings, fields: set[str]) -> dict[str, str]:
    """The variables from which another process reads the same values for `fields`, secrets included."""

    def plain(value: object) -> object:
        return value.get_secret_value() if isinstance(value, SecretStr) else str(value)

    return {
        f"{PREFIX}{name.upper()}": json.dumps(value, default=plain)
        if isinstance(value, dict)
        else str(plain(value))
        for name, value in settings.model_dump(include=fields, exclude_none=True).items()
    }
