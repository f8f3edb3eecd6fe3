import asyncio
import random

from dbmcp.engines.common.fair_semaphore import FairSemaphore, Holder

ANN, BOB, CY = (Holder("analyst", name, is_identified=True) for name in ("ann", "bob", "cy"))
SERVER_TOKEN = Holder(None, None, is_identified=False)


def test_identified_holder_leaves_one_permit_for_others():
    semaphore = FairSemaphore(4)
    assert [semaphore.try_acquire(ANN) for _ in range(4)] == [True, True, True, False]
    assert semaphore.try_acquire(BOB)
    assert not semaphore.try_acquire(CY)


def test_local_user_and_server_token_can_take_every_permit():
    for holder in (None, SERVER_TOKEN):
        semaphore = FairSemaphore(4)
        assert [semaphore.try_acquire(holder) for _ in range(5)] == [True, True, True, True, False]


async def test_waiting_holders_are_served_round_robin():
    semaphore = FairSemaphore(1)
    served_holders = []

    async def use_permit(holder):
        await semaphore.acquire(holder)
        served_holders.append(holder)
        await asyncio.sleep(0)
        semaphore.release(holder)

    await asyncio.gather(*map(use_permit, [ANN, ANN, ANN, ANN, BOB, BOB, CY]))
    assert served_holders == [ANN, ANN, BOB, CY, ANN, BOB, ANN]


async def test_free_permit_goes_to_holder_with_fewest():
    semaphore = FairSemaphore(4)
    assert all(map(semaphore.try_acquire, [ANN, ANN, BOB, BOB]))
    tasks = [asyncio.create_task(semaphore.acquire(holder)) for holder in (ANN, BOB, CY)]
    await asyncio.sleep(0)
    semaphore.release(ANN)
    await asyncio.sleep(0)
    assert [task.done() for task in tasks] == [False, False, True]
    for task in tasks:
        task.cancel()


async def test_cancellation_at_any_point_loses_no_permit_and_no_waiter():
    generator = random.Random(1)
    semaphore = FairSemaphore(3)
    active_holders = []

    async def use_permit(holder):
        await semaphore.acquire(holder)
        active_holders.append(holder)
        try:
            assert len(active_holders) <= 3 and active_holders.count(ANN) <= 2
            for _ in range(generator.randrange(3)):
                await asyncio.sleep(0)
        finally:
            active_holders.remove(holder)
            semaphore.release(holder)

    tasks = [asyncio.create_task(use_permit(generator.choice([ANN, ANN, BOB, CY, None]))) for _ in range(300)]
    for _ in range(100):
        await asyncio.sleep(0)
        generator.choice([task for task in tasks if not task.done()][:8] or tasks).cancel()
    async with asyncio.timeout(20):
        results = await asyncio.gather(*tasks, return_exceptions=True)
    assert {type(result) for result in results} == {type(None), asyncio.CancelledError}
    assert [semaphore.try_acquire(None) for _ in range(4)] == [True, True, True, False]
