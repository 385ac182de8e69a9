"""The test agent. It reads `test.observations` and writes `test.actions`."""

import json
from importlib import resources

from execcritic.agent.role import AgentRole
from execcritic.agent.tools import SubmitTestArguments, Tool, schema_of
from execcritic.bus.topics import TEST_AGENT
from execcritic.protocol.bundles import Contract

_EXAMPLE_CONTRACT = {
    name: [field["description"]] if field["type"] == "array" else field["description"]
    for name, field in schema_of(Contract)["properties"].items()
}

ROLE = AgentRole(
    name="test",
    user=TEST_AGENT,
    submit=Tool(
        "submit_test",
        "Submit the test files in the workspace, with the command that runs them and their contract.",
        SubmitTestArguments,
        json.dumps({"command": "...", "contract": _EXAMPLE_CONTRACT}),
    ),
    system_prompt=resources.files(__package__).joinpath("prompt.md").read_text("utf-8"),
)
