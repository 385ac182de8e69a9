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
    model_config = ConfigDict(frozen=True, extra="allow")

    entrypoint: Text
    trigger: Text
    expected_output: Text
    issue_evidence: Texts
    alternative_hypotheses: Texts
    non_assertions: Texts
    test_nodes: Texts

    def canonical(self) -> str:
        return json.dumps(self.model_dump(), sort_keys=True, ensure_ascii=False)


def parse_contract(text: str) -> Contract:
    """Raises ValueError, with a message meant for the contract's author."""
    if len(text) > MAX_CONTRACT_CHARS:
        raise ValueError(f"it is longer than {MAX_CONTRACT_CHARS:,} characters")
    try:
        return Contract.model_validate_json(text)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc'])) or 'contract'}: {e['msg']}" for e in error.errors()[:10])
        raise ValueError("; ".join(faults)) from None


def bundle_sha256(bundle: Bundle) -> str:
    """Over the patch, the command, the contract and each test id, each behind its 8-byte length."""
    digest = hashlib.sha256()
    for part in (bundle.patch, *(s.encode() for s in (bundle.command, bundle.contract, *bundle.test_nodes))):
        digest.update(len(part).to_bytes(8, "big") + part)
    return digest.hexdigest()
