import asyncio

from execcritic_harness.execution.limiter import FifoLimiter


def pass_through(limiter, count, work):
    async def one(number):
        async with limiter.passing():
            await work(number)

    async def everyone():
        await asyncio.wait_for(asyncio.gather(*map(one, range(count)), return_exceptions=True), 60)

    asyncio.run(everyone())


def test_turns_go_in_order_and_a_few_at_a_time_however_they_end():
    inside, seen = set(), []

    async def work(number):
        inside.add(number)
        seen.append((number, len(inside)))
        await asyncio.sleep(0)
        inside.remove(number)
        if number % 2:
            raise OSError

    pass_through(FifoLimiter(3, hold_seconds=600), 20, work)
    assert [number for number, _ in seen] == list(range(20))
    assert max(crowd for _, crowd in seen) == 3


def test_slow_commands_keep_no_one_out_and_give_up_their_place_only_once():
    limiter, meeting, met = FifoLimiter(1, hold_seconds=0.001), asyncio.Barrier(5), []

    async def work(number):
        await meeting.wait()
        met.append(number)

    pass_through(limiter, 5, work)
    assert len(met) == 5
    assert limiter._places._value == 1
