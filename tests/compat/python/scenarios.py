"""The scenarios for Apache's C++ client, as PyPI's rocketmq wraps it. ../README.md has the protocol."""

import itertools
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from rocketmq.client import PullConsumer, SendStatus
from run import KEPT, Inbox, Run, equal, eventually, now, numbered, say

Scenario = Callable[[Run], None]
SCENARIOS: dict[str, Scenario] = {}


def scenario(body: Scenario) -> Scenario:
    SCENARIOS[body.__name__] = body
    return body


@scenario
def send_modes(run: Run) -> None:
    inbox, messages = Inbox(run), [run.message("async"), run.message("oneway")]
    outcomes: list[object] = []
    run.send("sync")
    run.producer.send_async(messages[0], lambda result: outcomes.append(result.status), outcomes.append)
    run.producer.send_oneway(messages[1])
    equal("deliveries", ["async", "oneway", "sync"], sorted(inbox.wait_for_count(3)))
    eventually(lambda: equal("the callback's", [SendStatus.OK], outcomes))


@scenario
def batches(run: Run) -> None:
    batch = [run.message(text) for text in numbered(0, 10)]
    equal("the status", SendStatus.OK, eventually(lambda: run.producer.send_batch(batch)).status)
    equal("deliveries", numbered(0, 10), Inbox(run).drain())


@scenario
def zlib(run: Run) -> None:
    text = "compressible " * 5000
    run.send(text)
    assert Inbox(run).drain() == [text], "the body has changed"


@scenario
def properties(run: Run) -> None:
    message, inbox = run.message("订单"), Inbox(run)
    message.set_tags("TagA")
    message.set_keys("k1 k2")
    message.set_property("colour", "红")
    run.send_message(message)
    equal("the body", ["订单"], inbox.wait_for_count(1))
    equal("the tag, keys and property", (b"TagA", b"k1 k2", "红".encode()), inbox.deliveries[0].labels)


def check_order(inbox: Inbox, sent: list[str], queues: int) -> None:
    inbox.wait_for(*sent)
    for key in range(queues):
        firsts = dict.fromkeys(got.text for got in inbox.deliveries if got.queue == key)
        equal(f"first deliveries of key {key}", sent[key::queues], list(firsts))


def ordered(queues: int, run: Run) -> None:
    inbox, sent = Inbox(run, orderly=True), numbered(0, 40)
    for number, text in enumerate(sent):
        run.send_by_key(number, text)
    check_order(inbox, sent, queues)


SCENARIOS["ordered_by_selector"] = partial(ordered, 4)
SCENARIOS["ordered_in_one_queue"] = partial(ordered, 1)


def send_level(run: Run, level: int, delay: int) -> str:
    message = run.message(text := f"{now() + delay} level {level}")
    message.set_delay_time_level(level)
    run.send_message(message)
    return text


def send_timer(run: Run, due: int) -> str:
    message = run.message(text := f"{due} timer")
    message.set_property("TIMER_DELIVER_MS", str(due))
    run.send_message(message)
    return text


def check_delays(inbox: Inbox, sent: list[str]) -> None:
    """Wants every message, once, and none before the time in its body."""
    inbox.wait_for(*sent)
    equal("early", [], [got.text for got in inbox.deliveries if got.time < int(got.text.split()[0])])
    equal("the queue", sorted(sent), sorted(Inbox(inbox.run, group="-audit").drain()))


@scenario
def delay_levels(run: Run) -> None:
    check_delays(Inbox(run), [send_level(run, *it) for it in [(1, 1000), (2, 2000), (6, 4000)]])


@scenario
def timers(run: Run) -> None:
    check_delays(Inbox(run), [send_timer(run, now() // 1000 * 1000 + delay) for delay in (6000, 4000)])


@scenario
def push(run: Run) -> None:
    first = Inbox(run)
    run.send(*numbered(0, 5))
    equal("the first consumer's", numbered(0, 5), first.wait_for_count(5))
    first.leave()
    run.send(*numbered(5, 10))
    equal("the second consumer's", numbered(5, 10), Inbox(run).drain())


@scenario
def pull(run: Run) -> None:
    run.send(*numbered(0, 10))
    client = PullConsumer(run.topic)
    KEPT.append(client)
    client.set_namesrv_addr(sys.argv[1])
    client.start()
    equal("pulled", numbered(0, 10), [str(message) for message in client.pull(run.topic, max_num=4)])


@scenario
def broadcasting(run: Run) -> None:
    members = [Inbox(run, broadcasting=True) for _ in range(2)]
    # Without a file of offsets, this client starts at the queue's end.
    while not all(member.deliveries for member in members):
        run.send("probe")
        time.sleep(0.5)
    run.send(*numbered(0, 10))
    for member in members:
        equal("a member's", numbered(0, 10), [text for text in member.drain() if text != "probe"])


@scenario
def independent_groups(run: Run) -> None:
    run.send(*numbered(0, 10))
    Inbox(run).wait_for_count(10)
    run.ask("caught-up")
    equal("another group's", numbered(0, 10), Inbox(run, group="-other").drain())


@scenario
def rebalance(run: Run) -> None:
    members, probes = [Inbox(run)], (f"m{number}" for number in itertools.count())

    def probe(queue: int, owner: int) -> None:
        run.send_by_key(queue, text := next(probes))
        while not (readers := [index for index, member in enumerate(members) if text in member.texts()]):
            time.sleep(0.1)
        equal(f"the readers of queue {queue}", [owner], readers)

    def wait_for_owners(*owners: int) -> None:
        for queue, owner in enumerate(owners):
            eventually(partial(probe, queue, owner))

    wait_for_owners(0, 0)
    members.append(Inbox(run))
    wait_for_owners(1, 0)
    members[1].client.shutdown()
    wait_for_owners(0, 0)


@scenario
def tags(run: Run) -> None:
    inbox = Inbox(run, tags="TagA || TagC")
    run.send("untagged")
    for tag in ["TagA", "TagB", "taga", "TagC"]:
        message = run.message(tag)
        message.set_tags(tag)
        run.send_message(message)
    inbox.wait_for("TagC")
    equal("deliveries", ["TagA", "TagC"], inbox.texts())


def choosy(run: Run) -> Inbox:
    """Takes a message only at its second retry. The wrapper cannot lower the limit of 16 retries."""
    # A group's first heartbeat makes its retry topic, which the same consumer would find only 30 s later.
    first = Inbox(run)
    run.send("first")
    first.wait_for("first")
    first.leave()
    return Inbox(run, accepts=lambda got: got.reconsumed == 2)


def check_tries(inbox: Inbox) -> None:
    def tries() -> list[tuple[int, str]]:
        return list(dict.fromkeys((got.reconsumed, got.topic) for got in inbox.deliveries))

    eventually(lambda: equal("tries", [(number, inbox.run.topic) for number in range(3)], tries()))


@scenario
def retries(run: Run) -> None:
    inbox = choosy(run)
    run.send("bad")
    check_tries(inbox)
    # Retries wait for delay levels 3 and 4, which the suite sets to 1 s and 2 s.
    assert inbox.deliveries[-1].time - inbox.deliveries[0].time >= 3000, "the retries did not wait"


@scenario
def orderly_retries(run: Run) -> None:
    attempts = itertools.count()
    inbox = Inbox(run, orderly=True, accepts=lambda _: next(attempts) >= 2)
    run.send("bad", "good")
    equal("deliveries", ["bad", "bad", "bad", "good"], inbox.wait_for_count(4))


def reset(kind: str, online: bool, run: Run) -> None:
    run.send(*numbered(0, 5))
    time.sleep(0.05)
    target = now() if kind == "time" else 5
    time.sleep(0.05)
    run.send(*numbered(5, 10))
    inbox = Inbox(run)
    if online:
        inbox.wait_for_count(10)
        run.ask("caught-up")
    else:
        inbox.leave()
    run.ask(f"reset {kind} {target}")
    equal("delivered again", numbered(5, 10), inbox.wait_for_count(15)[10:15] if online else Inbox(run).drain())


SCENARIOS.update(
    (f"reset_to_{kind}_{state}", partial(reset, kind, state == "online"))
    for kind in ("time", "position")
    for state in ("online", "offline")
)


@scenario
def pending_timers(run: Run) -> None:
    inbox = Inbox(run)
    sent: list[str] = []

    def send() -> None:
        sent.extend(send_timer(run, now() + 25 * step**3) for step in range(1, 11))
        sent.append(send_level(run, 4, 20_000))

    struck = run.fault(send)
    assert int(sent[9].split()[0]) > struck, "no timer was pending any more"
    check_delays(inbox, sent)


@scenario
def lasting_order(run: Run) -> None:
    inbox, enough = Inbox(run, orderly=True), threading.Event()

    def keep_sending() -> list[str]:
        number = 0
        while not enough.wait(0.02):
            eventually(partial(run.send_by_key, number, f"m{number}"))
            number += 1
        return numbered(0, number)

    sending = ThreadPoolExecutor().submit(keep_sending)
    inbox.wait_for_count(20)
    run.fault(lambda: None)
    inbox.wait_for_count(len(inbox.deliveries) + 100)
    enough.set()
    check_order(inbox, sending.result(), 4)


@scenario
def pending_retries(run: Run) -> None:
    """The suite makes the second retry wait for 20 s."""
    inbox = choosy(run)

    def fail_twice() -> None:
        run.send("bad")
        inbox.wait_for_count(2)

    run.fault(fail_twice)
    check_tries(inbox)


@scenario
def lasting_offsets(run: Run) -> None:
    run.send(*numbered(0, 10))
    Inbox(run).leave()
    run.fault(lambda: run.ask("reset position 5"))
    equal("delivered again", numbered(5, 10), Inbox(run).drain())


def play(run: Run) -> None:
    try:
        SCENARIOS[run.name](run)
    except Exception as error:  # noqa: BLE001 - whatever it is, the scenario has failed
        say(f"fail {run.name} {error!r}")
    else:
        say(f"pass {run.name}")


def main() -> None:
    runs = {name: Run(name) for name in sys.argv[3:]}
    for run in runs.values():
        threading.Thread(target=play, args=[run]).start()
    for line in sys.stdin:
        name, answer = line.strip().split(" ", 1)
        runs[name].answers.put(answer)
    os._exit(0)


if __name__ == "__main__":
    main()
