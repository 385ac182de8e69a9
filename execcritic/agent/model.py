"""One named endpoint: any OpenAI-compatible server."""

import asyncio
import contextlib
import json
import os
import re
from typing import Any

import httpx2
import openai
from pydantic_core import ValidationError, to_json

from execcritic.agent.chat import Completion
from execcritic.redaction import redact, without_path
from execcritic.service.auth import model_key
from execcritic.settings import Endpoint, Settings
from execcritic.text import encodable

UNREADABLE_ATTEMPTS = 3

_OVERFLOW = re.compile(
    r"context[ _](length|window|size)|maximum (model|prompt) length|max_model_len|prompt is too long"
    r"|too many (input )?tokens|input token count|input is too long",
    re.IGNORECASE,
)
# Asked for in case the server has them, and left out once it has refused them.
_OPTIONAL = ("return_token_ids", "logprobs")


class ContextOverflowError(Exception):
    """The conversation no longer fits the model."""


class UnavailableError(Exception):
    """The server gave no usable answer, even after retries. This is never the agent's fault."""


class Model:
    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        # OPENAI_API_KEY goes only where the openai client would send it anyway.
        ambient = os.environ.get("OPENAI_API_KEY", "")
        is_openai = endpoint.url in (None, "https://api.openai.com/v1", os.environ.get("OPENAI_BASE_URL"))
        self._key = (ambient if is_openai and not endpoint.api_key else "") or model_key(
            endpoint, settings.home
        )
        self._client = openai.AsyncOpenAI(
            base_url=endpoint.url,
            api_key=self._key or "none",
            max_retries=settings.model_retries,
            timeout=openai.Timeout(settings.model_seconds, connect=10),
            # `workers` bounds the calls. The default pool looks at every connection for each of them.
            # This one takes 0 for no limit, and None for a limit of 100.
            http_client=openai.DefaultAioHttpClient(limits=httpx2.Limits(max_connections=0)),
        )
        self._url = str(self._client.base_url)
        self._refused: set[tuple[str, str]] = set()

    async def complete(
        self, request: dict[str, Any], reply_tokens: int | None, metered: bool = False
    ) -> tuple[Completion, float]:
        """Also returns the seconds of the attempt that succeeded, so that an outage costs no budget.
        A metered request is never sent without its limit."""
        model, unreadable = request["model"], 0
        while True:
            options: dict[str, Any] = {name: True for name in _OPTIONAL if (model, name) not in self._refused}
            if reply_tokens:
                options[
                    "max_completion_tokens" if (model, "max_tokens") in self._refused else "max_tokens"
                ] = reply_tokens
            try:
                # The typed call would walk the whole conversation again, which costs more than the turn.
                raw = await self._client.post(
                    "/chat/completions",
                    cast_to=httpx2.Response,
                    content=to_json(request | options),
                    options={"security": {"bearer_auth": True}},
                )
                return _parse(raw.text), raw.elapsed.total_seconds()
            except openai.APIStatusError as error:
                said = error.response.text
                if error.status_code in (400, 413, 422, 500) and _OVERFLOW.search(said):
                    if not reply_tokens:
                        raise ContextOverflowError(self._scrub(said)) from None
                    # The prompt may still fit, with less room for the reply.
                    reply_tokens = reply_tokens // 4 if metered else None
                    if reply_tokens == 0:
                        raise ContextOverflowError(self._scrub(said)) from None
                elif error.status_code in (400, 403, 422) and (named := _named(said, options)):
                    if "max_completion_tokens" in named:
                        if metered:
                            raise self._unavailable(
                                "takes no limit on a reply, which a budget needs"
                            ) from None
                        reply_tokens = None
                    self._refused |= {(model, name) for name in named}
                else:
                    raise self._unavailable(f"answered {error.status_code}: {said}") from None
            except (ValueError, RecursionError) as error:
                unreadable += 1
                if unreadable == UNREADABLE_ATTEMPTS:
                    raise self._unavailable(
                        f"did not answer with a chat completion: {_flaw(error)}"
                    ) from None
                await asyncio.sleep(unreadable)
            except Exception as error:  # Any error of the HTTP client's may quote the URL.
                raise self._unavailable(f"cannot be reached: {error} {error.__cause__ or ''}") from None

    async def check(self) -> None:
        """Raises UnavailableError if nothing answers. Any status will do: not all servers list models."""
        try:
            await self._client.with_options(max_retries=1, timeout=20).models.with_raw_response.list()
        except openai.APIStatusError:
            pass
        except Exception as error:
            # This goes to the terminal and into no event, so it can say which server it was.
            what, where = f"cannot be reached: {error} {error.__cause__ or ''}", without_path(self._url)
            raise self._unavailable(what, f"the model at {where}") from None

    async def aclose(self) -> None:
        await self._client.close()

    def _unavailable(self, what: str, who: str = "the model's server") -> UnavailableError:
        return UnavailableError(
            f"{who} {self._scrub(what).strip()}. Check --model-url, --model and EXECCRITIC_API_KEY."
        )

    def _scrub(self, text: str) -> str:
        return encodable(redact(text, self._url, self._key)[:600])


def _flaw(error: Exception) -> str:
    """pydantic quotes a piece of its input, and half of a token cannot be redacted."""
    if isinstance(error, ValidationError):
        return "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
    return str(error)


def _named(error: str, options: dict[str, Any]) -> list[str]:
    return [name for name in options if name in error]


def _parse(body: str) -> Completion:
    with contextlib.suppress(ValueError):
        return Completion.model_validate_json(body)
    # Half of a surrogate pair is the model's doing, and only the slower parser takes it.
    return Completion.model_validate_json(encodable(json.dumps(json.loads(body), ensure_ascii=False)))
