import asyncio

import pytest

from execcritic.service.rpc import CALLS_AT_ONCE, call_each


class Server:
    def __init__(self, refuses=None):
        self.refuses, self.answered, self.open, self.most = refuses, [], 0, 0

    async def call(self, request):
        if request == self.refuses:
            raise LookupError(request)
        self.open += 1
        self.most = max(self.most, self.open)
        for _ in range(3):
            await asyncio.sleep(0)
        self.open -= 1
        self.answered.append(request)


def test_each_request_is_sent_once_and_a_bounded_number_at_a_time():
    server, requests = Server(), range(2 * CALLS_AT_ONCE + 1)
    asyncio.run(call_each(server.call, requests))
    assert server.answered == list(requests)
    assert server.most == CALLS_AT_ONCE


def test_a_refusal_is_raised_once_the_calls_beside_it_have_ended():
    server = Server(refuses=0)
    with pytest.raises(LookupError):
        asyncio.run(call_each(server.call, range(2 * CALLS_AT_ONCE)))
    assert server.answered == list(range(1, CALLS_AT_ONCE))
