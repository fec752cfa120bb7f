"""Drives Apache's C++ client, as PyPI's rocketmq wraps it, on its default settings. ../README.md has the protocol."""

import os
import sys
import threading
import time

from rocketmq.client import Message, Producer, PushConsumer, RecvMessage, SendStatus
from rocketmq.exceptions import RocketMQException

OPTIONS = dict(argument.split("=", 1) for argument in sys.argv[1:])
# The wrapper tells neither a producer nor a consumer which broker group a message is in.
BROKER = "broker-a"


def report(event: str, *fields: object) -> None:
    line = " ".join(map(str, [event, time.time_ns() // 1000, *fields]))
    os.write(sys.stdout.fileno(), f"{line}\n".encode())


def send(producer: Producer, number: int) -> None:
    """Sends to the queues in turn, through a selector, since a send's result does not name its queue."""
    name, tags = f"{OPTIONS['name']}-{number}", OPTIONS["tags"].split(",")
    message = Message(OPTIONS["topic"])
    message.set_body(name.ljust(int(OPTIONS["size"])))
    message.set_tags(tags[number % len(tags)])
    queue = 0

    def select(count: int, *_: object) -> int:
        nonlocal queue
        queue = number % count
        return queue

    try:
        result = producer.send_orderly(message, 0, queue_selector=select)
    except RocketMQException as error:
        report("failed", name, *repr(error).split())
        return
    if result.status == SendStatus.OK:
        report("acked", name, BROKER, queue, result.offset)
    else:
        report("failed", name, result.status.name)


def produce() -> None:
    if OPTIONS["mode"] not in ("sync", "queue"):
        sys.exit(f"this driver lacks mode={OPTIONS['mode']}")
    producer = Producer("producers")
    producer.set_namesrv_addr(OPTIONS["namesrv"])
    producer.start()
    report("ready")
    reader = threading.Thread(target=sys.stdin.read, daemon=True)
    reader.start()
    for number in range(int(OPTIONS["count"])):
        if not reader.is_alive():
            break
        send(producer, number)
        time.sleep(int(OPTIONS["pause"]) / 1000)
    producer.shutdown()


def consume() -> None:
    def deliver(message: RecvMessage) -> None:
        report("got", str(message).strip(), BROKER, message.queue_id, message.queue_offset, message.tags.decode())

    if OPTIONS["from"] != "last":
        sys.exit("this client can only start from=last")
    consumer = PushConsumer(OPTIONS["group"], orderly=OPTIONS["orderly"] == "true")
    consumer.set_namesrv_addr(OPTIONS["namesrv"])
    consumer.subscribe(OPTIONS["topic"], deliver, OPTIONS["tags"])
    consumer.start()
    report("ready")
    sys.stdin.read()
    consumer.shutdown()


if __name__ == "__main__":
    {"produce": produce, "consume": consume}[OPTIONS["role"]]()
    report("done")
    # The interpreter cannot finalise while a thread still reads its input.
    os._exit(0)
