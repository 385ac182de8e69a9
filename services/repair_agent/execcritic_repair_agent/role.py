"""The repair agent. It reads `repair.observations` and writes `repair.actions`."""

from importlib import resources

from execcritic.agent.role import AgentRole, Tool
from execcritic.bus.topics import REPAIR_AGENT

ROLE = AgentRole(
    name="repair",
    user=REPAIR_AGENT,
    submit=Tool(
        "submit_patch",
        "Submit the workspace's changes. With final set to true they stand, whatever the test says.",
        {"type": "object", "properties": {"final": {"type": "boolean", "default": False}}},
        '{"final": false}',
    ),
    system_prompt=resources.files(__package__).joinpath("prompt.md").read_text("utf-8"),
)
