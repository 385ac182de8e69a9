"""A bundle's identity and its behaviour contract."""

import hashlib
import json
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from execcritic.v1.episodes_pb2 import Bundle

MAX_CONTRACT_CHARS = 100_000

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Texts = Annotated[list[Text], Field(min_length=1)]


class Contract(BaseModel):
    """What a test's author says it checks, and why. The test agent is shown these descriptions."""

    model_config = ConfigDict(frozen=True, extra="allow")

    entrypoint: Text = Field(description="The public function, class or command that the test exercises.")
    trigger: Text = Field(description="The input or state that brings out the bug.")
    expected_output: Text = Field(description="What must happen once it is fixed.")
    issue_evidence: Texts = Field(description="Quotations from the issue that support that expectation.")
    alternative_hypotheses: Texts = Field(
        description="Other readings of the issue, or wrong fixes, that you considered."
    )
    non_assertions: Texts = Field(description="What the test leaves open on purpose.")
    test_nodes: Texts = Field(description="The runner's ids of the tests that count.")

    def canonical(self) -> str:
        return json.dumps(self.model_dump(), sort_keys=True, ensure_ascii=False)


def parse_contract(text: str) -> Contract:
    """Reads a contract from JSON. Raises ValueError, with a message meant for its author."""
    if len(text) > MAX_CONTRACT_CHARS:
        raise ValueError(f"it is longer than {MAX_CONTRACT_CHARS:,} characters")
    try:
        return Contract.model_validate_json(text)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc'])) or 'contract'}: {e['msg']}" for e in error.errors()[:10])
        raise ValueError("; ".join(faults)) from None


def bundle_sha256(bundle: Bundle) -> str:
    """Hashes the patch, the command, the contract and each test id, each behind its 8-byte length."""
    digest = hashlib.sha256()
    for part in (bundle.patch, *(s.encode() for s in (bundle.command, bundle.contract, *bundle.test_nodes))):
        digest.update(len(part).to_bytes(8, "big") + part)
    return digest.hexdigest()
