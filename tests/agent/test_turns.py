"""One turn against a scripted server, over real HTTP."""

import asyncio
import contextlib
import copy
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from execcritic.agent.conversation import Conversation
from execcritic.agent.models import open_model
from execcritic.agent.models.interface import ModelRequest
from execcritic.agent.preflight import check_models
from execcritic.agent.turn import take_turn
from execcritic.errors import OperationalError
from execcritic.protocol.rules import Rules
from execcritic.settings import Endpoint, load_settings
from execcritic.stack.processes import free_addresses
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1.events_pb2 import Observed
from execcritic.v1.turns_pb2 import Briefing, Budget, CallResult
from execcritic_cli.demo.server import ScriptedServer
from execcritic_repair_agent.role import ROLE as REPAIR
from execcritic_test_agent.role import ROLE as TESTER
from support import bash

KEY = "sk-very-secret"
LS = bash("ls")


def said(content=None, finish="stop", **message):
    return {"choices": [{"message": {"content": content, **message}, "finish_reason": finish}]}


def tool(name, arguments, **extra):
    return said(tool_calls=[{"id": "a", "function": {"name": name, "arguments": arguments}}], **extra)


def error(status, message):
    return status, {"error": {"message": message}}


def play(*replies, turns=1, text=False, role=REPAIR, path=""):
    """Returns the turns taken and the requests that the server got."""
    requests = []

    def script(request):
        requests.append(request)
        return replies[min(len(requests), len(replies)) - 1]

    async def run(url):
        briefing = Briefing(
            policy=pb.Policy(model="m", text_actions=text), rules=Rules().message(), issue="$bug"
        )
        conversation, taken, results = Conversation(role, briefing), [], []
        model = open_model(Endpoint(url=url, api_key=KEY), load_settings(flags={"model_retries": 1}))
        async with contextlib.aclosing(model):
            for _ in range(turns):
                left = Budget(turns=50, tokens=150_000, seconds=3000)
                taken.append(await take_turn(conversation, Observed(results=results, left=left), model))
                conversation.add(taken[-1])
                results = [
                    CallResult(call_id=call.id, output=call.malformed or "out") for call in taken[-1].calls
                ]
        return taken

    with ScriptedServer(script) as server:
        return asyncio.run(run(server.url.replace("/v1", f"{path}/v1"))), requests


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_passing_outage_is_retried(status):
    (turn,), requests = play(error(status, "busy"), LS)
    assert (turn.calls[0].bash, len(requests)) == ("ls", 2)


@pytest.mark.parametrize(
    "reply", [error(503, "busy"), error(401, f"bad key {KEY}"), error(404, "no model"), {"choices": []}]
)
def test_a_lasting_failure_is_the_servers_and_never_quotes_the_key(reply):
    (turn,), _ = play(reply)
    assert turn.stop == pb.ENDING_MODEL_UNAVAILABLE
    assert "--model-url" in turn.detail
    assert KEY.encode() not in turn.SerializeToString()


@pytest.mark.parametrize(
    "reply",
    [
        error(402, "pay"),
        error(404, "Cannot POST /gateway/T0ken%2Bof-ours/v1/chat/completions"),
        error(404, "no route for %2Fgateway%2Ft0ken%252Bof-ours on 127.0.0.1"),
        error(400, "T0ken+of-ours has passed its maximum context length"),
        {"choices": "/T0ken%2Bof-ours/" + "x" * 200},
    ],
)
def test_a_failure_quotes_no_part_of_the_url(reply):
    (turn,), _ = play(reply, path="/gateway/T0ken%2Bof-ours")
    assert turn.stop
    assert [part for part in ("t0ken", "gateway", "127.0.0.1") if part in turn.detail.lower()] == []


def test_the_first_check_names_the_server_without_its_path():
    (address,) = free_addresses(1)
    with pytest.raises(OperationalError, match=rf"at http://{address}/\.\.\./v1 cannot be reached"):
        asyncio.run(check_models(load_settings(flags={"model_url": f"http://{address}/T0ken/v1"}), ["test"]))


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 4096 tokens. However, you requested 5000",
        "context_length_exceeded",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "the request exceeds the available context size",
    ],
)
def test_context_overflow_is_the_agents_own_ending(message):
    (turn,), _ = play(error(400, message))
    assert turn.stop == pb.ENDING_CONTEXT_OVERFLOW


def test_a_prompt_that_fits_only_with_a_shorter_reply_goes_on():
    (turn,), requests = play(error(400, "maximum context length is 4096, 16384 for the completion"), LS)
    assert turn.calls[0].bash == "ls"
    assert ["max_tokens" in request for request in requests] == [True, False]


def test_options_that_a_server_refuses_are_left_out_from_then_on():
    refusals = (
        error(400, "Unknown parameter: 'return_token_ids'"),
        error(400, "'max_tokens' is not supported"),
    )
    _, requests = play(*refusals, LS, turns=2)
    assert len(requests) == 4
    assert set(requests[-1]) == {"model", "messages", "tools", "logprobs", "max_completion_tokens"}


def test_nothing_of_a_cut_off_reply_is_run():
    (turn,), _ = play(tool("bash", '{"command": "rm -rf build"}', finish="length"))
    assert turn.cut_off
    assert "cut off" in turn.calls[0].malformed


@pytest.mark.parametrize(
    "reply",
    [
        tool("bash", '{"command": "ls'),
        tool("bash", "[1]"),
        tool("bash", '{"cmd": "ls"}'),
        tool("bash", "[" * 5000),
        tool("bash", '{"command": "\\ud800"}'),
        tool("run shell!", "{}"),
        tool("submit_test", "{}"),
        said("I think that \ud800 is done."),
        said(None),
    ],
)
def test_a_malformed_reply_is_explained_and_leaves_a_history_that_servers_accept(reply):
    (first, _), requests = play(reply, LS, turns=2)
    *_, assistant, answer = requests[1]["messages"]
    assert first.calls[0].malformed
    assert answer["content"] == first.calls[0].malformed
    assert assistant.get("tool_calls") or assistant["content"]
    for call in assistant.get("tool_calls", ()):
        assert isinstance(json.loads(call["function"]["arguments"]), dict)
        assert call["function"]["name"].isidentifier()
        assert call["id"] == answer["tool_call_id"]


def test_arguments_given_as_an_object_are_read():
    (turn,), _ = play(tool("bash", {"command": "ls"}))
    assert turn.calls[0].bash == "ls"


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_is_recorded_and_sent_back_under_its_own_name(field):
    (turn, _), requests = play(tool("bash", '{"command": "ls"}', **{field: "hmm"}), turns=2)
    assert turn.reply.reasoning == requests[1]["messages"][-2][field] == "hmm"


def with_ids(prompt, sampled, counted=None):
    reply = copy.deepcopy(LS)
    reply["choices"][0] |= {"token_ids": sampled, "logprobs": {"content": [{"logprob": -0.5}] * len(sampled)}}
    usage = {"prompt_tokens": len(prompt), "completion_tokens": counted or len(sampled)}
    return {**reply, "prompt_token_ids": prompt, "usage": usage, "metadata": {"weight_version": "7"}}


def test_a_turn_stores_only_its_new_tokens():
    turns, _ = play(
        with_ids([1, 2], [3]), with_ids([1, 2, 3, 4], [5]), with_ids([1, 2, 9, 4, 5], [6]), turns=3
    )
    assert [(t.tokens.reused, t.tokens.prompt_ids, t.tokens.sampled_ids) for t in turns] == [
        (0, [1, 2], [3]),
        (3, [4], [5]),
        (2, [9, 4, 5], [6]),
    ]
    assert (turns[0].tokens.logprobs, turns[0].tokens.untrainable, turns[0].policy_version) == (
        [-0.5],
        "",
        "scripted@7",
    )


def test_missing_ids_make_a_turn_untrainable():
    (short, none), _ = play(with_ids([1], [2, 3], counted=12), LS, turns=2)
    assert short.tokens.untrainable == "the server counted 12 tokens but gave 2 ids"
    assert none.tokens.untrainable
    assert none.usage.estimated


@pytest.mark.parametrize(
    ("content", "actions"),
    [
        ("Look.\n<bash>\necho '<b>'\n</bash>", ["bash"]),
        ("<think>maybe <bash>rm x</bash></think><submit_patch></submit_patch>", ["submit_patch"]),
        ("<submit_patch/>", ["submit_patch"]),
        ("<bash>ls</bash> it printed x <bash>rm x</bash>", ["bash", "malformed"]),
        ("<bash>ls", ["malformed"]),
    ],
)
def test_the_plain_text_form(content, actions):
    (turn, _), requests = play(said(content), text=True, turns=2)
    assert [call.WhichOneof("action") for call in turn.calls] == actions
    assert "tools" not in requests[0]
    assert [message["role"] for message in requests[1]["messages"]] == ["system", "user", "assistant", "user"]


def test_the_example_in_the_test_agents_prompt_can_be_read_back():
    (turn,), _ = play(said(f"<submit_test>{TESTER.submit.example}</submit_test>"), text=True, role=TESTER)
    assert set(json.loads(turn.calls[0].submit_test.contract)) == set(
        TESTER.submit.parameters["properties"]["contract"]["required"]
    )


def test_more_than_a_hundred_calls_reach_the_server_at_once():
    async def run(count):
        everyone = asyncio.Barrier(count)

        async def answer(request):
            await everyone.wait()
            return web.json_response(LS)

        async with RawTestServer(answer) as server, asyncio.timeout(30):
            model = open_model(Endpoint(url=str(server.make_url("/v1"))), load_settings())
            async with contextlib.aclosing(model):
                return await asyncio.gather(
                    *(model.complete(ModelRequest("m", [], [])) for _ in range(count))
                )

    assert len(asyncio.run(run(120))) == 120
