"""Two-line repositories in which one operator is wrong, and a teacher who often takes today for right."""

import json
import operator
import random
from dataclasses import dataclass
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
RULES = {"test_turns": 2, "test_submissions": 1, "round0_turns": 1, "max_revisions": 0, "reply_tokens": 120}
TEACHER_RIGHT = 0.4

_OPERATORS = {"+": ("sum", operator.add), "-": ("difference", operator.sub), "*": ("product", operator.mul)}
# No function's name is in two splits.
_NAMES = {
    "train": "total score price count level speed width depth cost rank gain mass load size rate step",
    "tune": "budget weight height volume margin offset span fee",
    "held-out": "balance length amount value power range limit stock",
}
_TEST = "import m,unittest\\nclass T(unittest.TestCase):\\n def test(s):assert m.{}=={}"


@dataclass(frozen=True)
class Bug:
    name: str
    wrong: str
    right: str
    a: int
    b: int

    @property
    def call(self) -> str:
        return f"{self.name}({self.a},{self.b})"

    def value(self, sign: str) -> int:
        return int(_OPERATORS[sign][1](self.a, self.b))

    @property
    def issue(self) -> str:
        return (
            f"{self.call} gives {self.value(self.wrong)}, as m.py has a {self.wrong} b. "
            f"It should be a {self.right} b, which gives {self.value(self.right)}."
        )

    def source(self, sign: str) -> str:
        return f"def {self.name}(a, b):\n    return a {sign} b\n"

    def task(self, folder: Path) -> dict[str, Any]:
        name = f"{self.name}-{self.a}-{self.b}-{_OPERATORS[self.wrong][0]}-{_OPERATORS[self.right][0]}"
        hidden = (
            _TEST.format(f"{self.name}(11,7)", _OPERATORS[self.right][1](11, 7)).replace("\\n", "\n") + "\n"
        )
        repo = write_tree(folder / name, {"m.py": self.source(self.wrong)})
        return {
            "instance_id": name,
            "problem_statement": self.issue,
            "patch": diff("m.py", self.source(self.right), self.source(self.wrong)),
            "test_patch": diff("test_hidden.py", hidden),
            "FAIL_TO_PASS": ["test_hidden.T.test"],
            "environment": {"path": str(repo), "runner": "unittest"},
        }

    def lesson(self, role: str, right: bool) -> dict[str, Any]:
        """A wrong test asserts what the code does today, and a wrong fix writes today's code again."""
        if role == "test":
            text = _TEST.format(self.call, self.value(self.right if right else self.wrong))
            submission = {"command": "python -m unittest test_m", "contract": contract("test_m.T.test")}
            replies = [
                f"<bash>printf '{text}' >test_m.py</bash>",
                f"<submit_test>{_json(submission)}</submit_test>",
            ]
        else:
            sign = self.right if right else self.wrong
            replies = [f"<bash>sed -i 's/a . b/a {sign} b/' m.py</bash>"]
        policy, rules = Policy(text_actions=True, system_prompt=PROMPTS[role]), Rules(**RULES).message()
        briefing = Briefing(policy=policy, rules=rules, issue=self.issue, runner="unittest")
        conversation = Conversation(TEST if role == "test" else REPAIR, briefing)
        for reply in replies:
            inputs = conversation.inputs(Observed(results=[CallResult(exit_code=0)], left=Budget(turns=1)))
            conversation.add(TurnTaken(inputs=inputs, reply=ChatMessage(role="assistant", content=reply)))
        return {"messages": [{"role": m.role, "content": m.content} for m in conversation.messages]}


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def bugs(split: str, count: int, seed: int) -> list[Bug]:
    every = [
        Bug(name, wrong, right, a, b)
        for name in _NAMES[split].split()
        for wrong in _OPERATORS
        for right in _OPERATORS.keys() - {wrong}
        for a in range(4, 10)
        for b in range(2, a)
    ]
    return random.Random(f"{split} {seed}").sample(sorted(every, key=repr), count)
