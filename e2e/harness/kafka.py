"""Three Kafka clients that others wrote, behind one face."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import confluent_kafka
import kafka

from .commands import WAIT_SECONDS, run

Settings = dict[str, Any]


@dataclass(frozen=True, order=True)
class Read:
    partition: int
    offset: int
    key: str | None
    value: str | None


class Client(Protocol):
    def produce(self, topic: str, values: Sequence[str], compression: str = "none") -> None:
        """To partition 0. Returns once all are acknowledged."""

    def consume(self, topic: str, group: str, count: int) -> list[Read]:
        """As a member of the group, from its commit or the start. Commits what it returns."""


def decoded(data: bytes | None) -> str | None:
    return None if data is None else data.decode()


@dataclass
class Kcat:
    brokers: str
    settings: Settings = field(default_factory=dict)

    def __call__(self, *arguments: str, stdin: str = "") -> str:
        settings = [f"-X{key}={value}" for key, value in self.settings.items()]
        return run("kcat", "-b", self.brokers, *settings, *arguments, stdin=stdin)

    def produce(self, topic: str, values: Sequence[str], compression: str = "none") -> None:
        self("-P", "-t", topic, "-p0", f"-Xcompression.codec={compression}", stdin="\n".join(values))

    def consume(self, topic: str, group: str, count: int) -> list[Read]:
        lines = self("-G", group, "-Xauto.offset.reset=earliest", "-J", f"-c{count}", topic).splitlines()
        return [
            Read(record["partition"], record["offset"], record["key"], record["payload"])
            for record in map(json.loads, lines)
        ]


@dataclass
class Confluent:
    brokers: str
    settings: Settings = field(default_factory=dict)

    def configured(self, **more: object) -> Settings:
        named = {key.replace("_", "."): value for key, value in more.items()}
        return {"bootstrap.servers": self.brokers, **self.settings, **named}

    def send(self, topic: str, records: Sequence[Settings], **settings: object) -> list[confluent_kafka.Message]:
        """The report on each record."""
        producer, reports = confluent_kafka.Producer(self.configured(**settings)), []
        for record in records:
            producer.produce(topic, on_delivery=lambda _, message: reports.append(message), **record)
        assert producer.flush(WAIT_SECONDS) == 0
        return reports

    @contextmanager
    def consumer(self, group: str, **settings: object) -> Iterator[confluent_kafka.Consumer]:
        usual = {"auto_offset_reset": "earliest", "enable_auto_commit": False, "heartbeat_interval_ms": 200}
        consumer = confluent_kafka.Consumer(self.configured(group_id=group, **usual | settings))
        try:
            yield consumer
        finally:
            consumer.close()

    def produce(self, topic: str, values: Sequence[str], compression: str = "none") -> None:
        records = [{"value": value, "partition": 0} for value in values]
        reports = self.send(topic, records, compression_type=compression, enable_idempotence=True)
        assert [report.error() for report in reports] == [None] * len(values)

    def consume(self, topic: str, group: str, count: int) -> list[Read]:
        with self.consumer(group) as consumer:
            consumer.subscribe([topic])
            messages = take(consumer, count)
            consumer.commit(asynchronous=False)
        return [
            Read(record.partition() or 0, record.offset() or 0, decoded(record.key()), decoded(record.value()))
            for record in messages
        ]


def take(consumer: confluent_kafka.Consumer, count: int) -> list[confluent_kafka.Message]:
    messages: list[confluent_kafka.Message] = []
    deadline = time.monotonic() + WAIT_SECONDS
    while len(messages) < count:
        assert time.monotonic() < deadline, f"only {len(messages)} of {count} records came"
        messages += consumer.consume(count - len(messages), 0.1)
        assert [record.error() for record in messages if record.error()] == []
    return messages


@dataclass
class KafkaPython:
    brokers: str
    settings: Settings = field(default_factory=dict)

    def produce(self, topic: str, values: Sequence[str], compression: str = "none") -> None:
        codec = None if compression == "none" else compression
        producer = kafka.KafkaProducer(bootstrap_servers=self.brokers, compression_type=codec, **self.settings)
        try:
            for sent in [producer.send(topic, value.encode(), partition=0) for value in values]:
                sent.get(WAIT_SECONDS)
        finally:
            producer.close()

    def consume(self, topic: str, group: str, count: int) -> list[Read]:
        consumer = kafka.KafkaConsumer(
            topic,
            bootstrap_servers=self.brokers,
            group_id=group,
            auto_offset_reset="earliest",
            consumer_timeout_ms=WAIT_SECONDS * 1_000,
            **self.settings,
        )
        try:
            records = [next(consumer) for _ in range(count)]
            consumer.commit()
        finally:
            consumer.close()
        return [Read(record.partition, record.offset, decoded(record.key), decoded(record.value)) for record in records]
