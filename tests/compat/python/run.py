"""What a scenario works with: its topic, the client's producers and consumers, and the test that runs it."""

import itertools
import os
import queue
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from rocketmq.client import Message, Producer, PushConsumer, RecvMessage, SendStatus
from rocketmq.exceptions import RocketMQException
from rocketmq.ffi import MessageModel, dll

T = TypeVar("T")
TIMEOUT_SECONDS = 120
INSTANCES = itertools.count(9999, -1)
# A collected client shuts down, and frees callbacks that its threads may still call.
KEPT: list[object] = []


def say(line: str) -> None:
    os.write(sys.stdout.fileno(), f"{line}\n".encode())


def now() -> int:
    return time.time_ns() // 1_000_000


def numbered(first: int, end: int) -> list[str]:
    return [f"m{number}" for number in range(first, end)]


def equal(what: str, expected: object, actual: object) -> None:
    assert expected == actual, f"{what}: expected {expected}, saw {actual}"


def eventually(attempt: Callable[[], T]) -> T:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            return attempt()
        except (AssertionError, RocketMQException):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def new_producer(name: str) -> Producer:
    """One for each scenario: the client fails a send at once if another thread is opening a connection."""
    # A busy machine would trip the default timeout, and the client would then send a second copy.
    producer = Producer("producers", timeout=30_000)
    producer.set_namesrv_addr(sys.argv[1])
    dll.SetProducerInstanceName(producer._handle, name.encode())
    producer.start()
    return producer


@dataclass
class Delivery:
    """A copy, since the client frees a message once its callback returns."""

    text: str
    topic: str
    labels: tuple[bytes, bytes, bytes]
    queue: int
    reconsumed: int
    time: int


class Inbox:
    """A push consumer with connections of its own, and all that it was given. A later one's id sorts first."""

    def __init__(
        self,
        run: "Run",
        *,
        group: str = "",
        tags: str = "*",
        orderly: bool = False,
        broadcasting: bool = False,
        accepts: Callable[[Delivery], bool] = lambda _: True,
    ) -> None:
        self.run, self.accepts = run, accepts
        self.deliveries: list[Delivery] = []
        model = MessageModel.BROADCASTING if broadcasting else MessageModel.CLUSTERING
        self.client = PushConsumer(run.topic + group, orderly, model)
        KEPT.append(self.client)
        self.client.set_namesrv_addr(sys.argv[1])
        self.client.set_instance_name(f"client-{next(INSTANCES)}")
        self.client.set_thread_count(1)
        # The wrapper's own callback has no way to refuse a message: it lets the exception escape into C.
        dll.Subscribe(self.client._handle, run.topic.encode(), tags.encode())
        self.client._register_callback(self.deliver)
        self.client.start()

    def deliver(self, _consumer: int, handle: int) -> int:
        message = RecvMessage(handle)
        labels = (message.tags, message.keys, message["colour"])
        got = Delivery(str(message), message.topic, labels, message.queue_id, message.reconsume_times, now())
        self.deliveries.append(got)
        return 0 if self.accepts(got) else 1

    def texts(self) -> list[str]:
        return [got.text for got in self.deliveries]

    def wait_for(self, *texts: str) -> None:
        eventually(lambda: equal("missing", set(), set(texts) - set(self.texts())))

    def wait_for_count(self, count: int) -> list[str]:
        eventually(lambda: equal("deliveries", count, min(count, len(self.deliveries))))
        return self.texts()

    def drain(self) -> list[str]:
        """All that comes before a message which is sent now, in a topic with one queue."""
        eventually(lambda: self.run.send("end"))
        self.wait_for("end")
        return [text for text in self.texts() if text != "end"]

    def leave(self) -> None:
        self.run.ask("caught-up")
        self.client.shutdown()
        self.run.ask("left")


class Run:
    """One scenario. Its topic exists already, and also names its group."""

    def __init__(self, name: str) -> None:
        self.name, self.topic, self.producer = name, f"{sys.argv[2]}-{name}", new_producer(name)
        self.answers: queue.Queue[str] = queue.Queue()

    def message(self, text: str) -> Message:
        message = Message(self.topic)
        message.set_body(text)
        return message

    def send_message(self, message: Message) -> None:
        equal("the send status", SendStatus.OK, eventually(lambda: self.producer.send_sync(message)).status)

    def send(self, *texts: str) -> None:
        for text in texts:
            self.send_message(self.message(text))

    def send_by_key(self, key: int, text: str) -> None:
        result = eventually(lambda: self.producer.send_orderly(self.message(text), key))
        equal("the send status", SendStatus.OK, result.status)

    def ask(self, question: str) -> str:
        say(f"ask {self.name} {question}")
        return self.answers.get()

    def fault(self, just_before: Callable[[], object]) -> int:
        """Waits for all other scenarios, takes a last step, and lets the test strike. Returns when that was."""
        self.ask("meet")
        just_before()
        return int(self.ask("meet"))
