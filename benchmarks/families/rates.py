"""Two-line repositories in which one rate is wrong, and a teacher with one bad habit in each role."""

import json
import random
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Any

from execcritic.agent.conversation import Conversation
from execcritic.protocol.rules import Rules
from execcritic.v1.episodes_pb2 import Policy
from execcritic.v1.events_pb2 import Observed, TurnTaken
from execcritic.v1.turns_pb2 import Briefing, Budget, CallResult, ChatMessage
from execcritic_repair_agent.role import ROLE as REPAIR
from execcritic_test_agent.role import ROLE as TEST
from support import contract, diff, write_tree

PROMPTS = {"test": "Write a test.", "repair": "Fix the bug."}
RULES = {"test_turns": 2, "test_submissions": 1, "round0_turns": 1, "max_revisions": 0, "reply_tokens": 99}
TEACHER_RIGHT = 0.4

# No function's name is in two splits.
_NAMES = {
    "train": "total score price count level speed width depth cost rank gain mass load size rate step tax "
    "rent wage toll area time force heat flow debt tip bonus fine pay loss risk age gap pace fuel",
    "tune": "budget weight height volume margin offset span fee",
    "held-out": "balance length amount value power range limit stock salary profit delay energy",
}
_TEST = "import m,unittest\\nclass T(unittest.TestCase):\\n def test(s):assert m.{}"


@dataclass(frozen=True)
class Bug:
    name: str
    wrong: int
    right: int

    @property
    def id(self) -> str:
        return f"{self.name}-{self.wrong}-{self.right}"

    @property
    def issue(self) -> str:
        return f"{self.name}(1) is {self.wrong} but should be {self.right}"

    def source(self, product: str) -> str:
        return f"def {self.name}(n):\n    return {product}\n"

    def patch(self, product: str) -> str:
        return str(diff("m.py", self.source(product), self.source(f"n * {self.wrong}")))

    def task(self, folder: Path) -> dict[str, Any]:
        hidden = _TEST.format(f"{self.name}(11)=={11 * self.right}\n").replace("\\n", "\n")
        repo = write_tree(folder / self.id, {"m.py": self.source(f"n * {self.wrong}")})
        return {
            "instance_id": self.id,
            "problem_statement": self.issue,
            "patch": self.patch(f"n * {self.right}"),
            "test_patch": diff("test_hidden.py", hidden),
            "FAIL_TO_PASS": ["test_hidden.T.test"],
            "environment": {"path": str(repo), "runner": "unittest"},
        }

    def candidates(self) -> list[dict[str, Any]]:
        """One right fix that is not Gold, and one that changes the rate to another wrong one."""
        return [
            {"instance_id": self.id, "model_patch": self.patch(product), "resolved": resolved}
            for product, resolved in ((f"{self.right} * n", True), (f"n * {self.right + 10}", False))
        ]

    def lesson(self, role: str, right: bool) -> dict[str, Any]:
        """A poor test only rules out today's value, and a poor fix prints its edit and does not save it."""
        if role == "test":
            text = _TEST.format(f"{self.name}(1)" + (f" == {self.right}" if right else f" != {self.wrong}"))
            submission = {"command": "python -m unittest test_m", "contract": contract("test_m.T.test")}
            replies = [
                f"<bash>printf '{text}' >test_m.py</bash>",
                f"<submit_test>{json.dumps(submission, separators=(',', ':'))}</submit_test>",
            ]
        else:
            replies = [f"<bash>sed {'-i' if right else '-e'} s/{self.wrong}/{self.right}/ m.py</bash>"]
        policy, rules = Policy(text_actions=True, system_prompt=PROMPTS[role]), Rules(**RULES).message()
        briefing = Briefing(policy=policy, rules=rules, issue=self.issue, runner="unittest")
        conversation = Conversation(TEST if role == "test" else REPAIR, briefing)
        for reply in replies:
            inputs = conversation.inputs(Observed(results=[CallResult(exit_code=0)], left=Budget(turns=1)))
            conversation.add(TurnTaken(inputs=inputs, reply=ChatMessage(role="assistant", content=reply)))
        return {"messages": [{"role": m.role, "content": m.content} for m in conversation.messages]}


def bugs(split: str, count: int, seed: int) -> list[Bug]:
    every = [Bug(name, *rates) for name in _NAMES[split].split() for rates in permutations(range(2, 10), 2)]
    return random.Random(f"{split} {seed}").sample(every, count)
