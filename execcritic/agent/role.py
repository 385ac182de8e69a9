"""What makes one agent differ from the other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from execcritic.protocol.names import Role
from execcritic.v1.episodes_pb2 import Rules


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, Any]
    """JSON Schema."""
    example: str
    """What goes between its tags in the plain-text form."""


BASH = Tool(
    "bash",
    "Run a bash command in the repository's root. Files last between calls; shells and processes do not.",
    {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
    "grep -rn 'def parse' --include='*.py' .",
)


@dataclass(frozen=True)
class AgentRole:
    name: Role
    user: str
    """In Kafka."""
    submit: Tool
    system_prompt: str
    """A `string.Template` over the rules, `runner`, `test_command` and `test_id`."""
    adapt: "Callable[[AgentRole, Rules], AgentRole] | None" = None

    def under(self, rules: Rules) -> "AgentRole":
        """The role with the prompt and tools that these rules call for."""
        return self.adapt(self, rules) if self.adapt else self

    @property
    def widest(self) -> "AgentRole":
        """With every argument that some rules offer, for a client that has no seat yet."""
        return self.under(Rules(guard_files=1, fall_back=True))

    @property
    def tools(self) -> tuple[Tool, Tool]:
        return BASH, self.submit
