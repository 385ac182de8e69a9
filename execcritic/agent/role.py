"""What makes one agent differ from the other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from execcritic.agent.tools import BASH, Tool
from execcritic.protocol.names import Role
from execcritic.v1.episodes_pb2 import Rules


@dataclass(frozen=True)
class AgentRole:
    """An agent's name, prompt and way of submitting."""

    name: Role
    user: str
    """Its login at the broker."""
    submit: Tool
    system_prompt: str
    """A `string.Template` over the rules, the runner's hints and `prompt_parts`."""
    prompt_parts: Mapping[str, str] = field(default_factory=dict)
    """The passages that depend on the rules, by their placeholder. A user's own prompt may use them too."""
    adapt: "Callable[[AgentRole, Rules], AgentRole] | None" = None

    def under(self, rules: Rules) -> "AgentRole":
        """Returns the role with the prompt's parts and the tools that these rules call for."""
        return self.adapt(self, rules) if self.adapt else self

    @property
    def widest(self) -> "AgentRole":
        """The role with every argument that some rules offer, for a client that has no seat yet."""
        return self.under(Rules(guard_files=1, fall_back=True))

    @property
    def tools(self) -> tuple[Tool, Tool]:
        return BASH, self.submit
