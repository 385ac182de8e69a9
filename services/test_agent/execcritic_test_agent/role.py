"""The test agent. It reads `test.observations` and writes `test.actions`."""

import json
from importlib import resources

from execcritic.agent.role import AgentRole, Tool
from execcritic.bus.topics import TEST_AGENT

_TEXTS = {
    "entrypoint": "The public function, class or command that the test exercises.",
    "trigger": "The input or state that brings out the bug.",
    "expected_output": "What must happen once it is fixed.",
}
_LISTS = {
    "issue_evidence": "Quotations from the issue that support that expectation.",
    "alternative_hypotheses": "Other readings of the issue, or wrong fixes, that you considered.",
    "non_assertions": "What the test leaves open on purpose.",
    "test_nodes": "The runner's ids of the tests that count.",
}
_CONTRACT = {
    "type": "object",
    "properties": {
        **{name: {"type": "string", "description": text} for name, text in _TEXTS.items()},
        **{
            name: {"type": "array", "items": {"type": "string"}, "minItems": 1, "description": text}
            for name, text in _LISTS.items()
        },
    },
    "required": [*_TEXTS, *_LISTS],
}

ROLE = AgentRole(
    name="test",
    user=TEST_AGENT,
    submit=Tool(
        "submit_test",
        "Submit the test files in the workspace, with the command that runs them and their contract.",
        {
            "type": "object",
            "properties": {"command": {"type": "string"}, "contract": _CONTRACT},
            "required": ["command", "contract"],
        },
        json.dumps(
            {"command": "...", "contract": {**_TEXTS, **{name: [text] for name, text in _LISTS.items()}}}
        ),
    ),
    system_prompt=resources.files(__package__).joinpath("prompt.md").read_text("utf-8"),
)
