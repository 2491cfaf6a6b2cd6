"""Raising a stream's partitions. `test_duckdb.py` does so below random pipelines."""

import json
from functools import partial

import pytest

from harness.commands import Runnel, await_value, failure
from harness.connectors import apply, await_growth, resource, sending
from harness.curl import post
from harness.kafka import Confluent
from harness.nodes import scaled

DEVICES = 24
COLUMNS = [{"name": "device", "type": "string", "category": "tag"}, {"name": "n", "type": "double"}]


def set_partitions(runnel, count):
    apply(runnel, resource("Stream", "rows", table="rows", partitions=count, columns=COLUMNS))


def csv(numbers):
    return "time,device,n\n" + "".join(f"{1_772_409_600_000 + n},d{n % DEVICES},{n}\n" for n in numbers)


def write(runnel, numbers):
    runnel("write", "rows", "--tags=device", stdin=csv(numbers))


def by_device(numbers):
    return sorted(numbers, key=lambda n: n % DEVICES)


def numbers_of(rows):
    return [row["n"] for row in rows]


def test_a_write_that_beats_its_manifest_keeps_its_place_before_later_ones(node):
    runnel = node.runnel
    runnel("write", "rows", stdin=csv(range(100)))
    topic = resource("Topic", "rows", table="rows", mode="live")
    apply(runnel, topic, resource("ConsumerGroup", "ordered", topics=["rows"], ordered=True))
    definitions = """latest := rows -> (store table by device)
        counts := rows -> (aggregate count(n) as n by device)
        copy := rows -> (store stream)"""
    runnel("sql", definitions.replace(":= rows", ":= rows -> (backfill)"))
    for count, numbers in [(4, range(100, 200)), (6, range(200, 312))]:
        set_partitions(runnel, count)
        write(runnel, numbers)
    runnel("sql", "steps := rows -> (backfill) -> (project n - lag(n) as n) -> (store stream)")
    runnel("sql", "later := rows -> (backfill) -> (store table by device)")

    consumed = runnel("consume", "--topic=rows", "--group=ordered", "--max-rows=312")
    assert by_device(numbers_of(consumed)) == by_device(range(312))
    assert {row["_partition"] for row in consumed} == set(range(6))
    expected = {
        "latest": list(range(312 - DEVICES, 312)),
        "later": list(range(312 - DEVICES, 312)),
        "counts": [312 // DEVICES] * DEVICES,
        "copy": list(range(312)),
        "steps": [DEVICES] * (312 - DEVICES),
    }

    def stored(name):
        return numbers_of(runnel("sql", f"SELECT n FROM {name} WHERE n IS NOT NULL ORDER BY n"))

    await_value(lambda: {name: stored(name) for name in expected}, expected)
    for device in range(DEVICES):
        found = runnel("sql", f"SELECT n FROM rows WHERE device = 'd{device}' ORDER BY n")
        assert numbers_of(found) == list(range(device, 312, DEVICES))
    records = Confluent(node.kafka).consume("rows", "kafka", 312)
    assert sorted(json.loads(record.value)["n"] for record in records) == list(range(312))
    assert "cannot become 2" in failure(
        runnel, "apply", "-f-", stdin=json.dumps(resource("Stream", "rows", table="rows", partitions=2))
    )


@pytest.mark.parametrize("is_caught_up", [False, True])
def test_a_processor_remembers_each_device(node, is_caught_up):
    processor = {"name": "tumbling-time-sampling-processor", "parameters": {"tumbling-time.interval-seconds": "1"}}
    apply(node.runnel, resource("Topic", "thinned", table="rows", mode="live", processor=processor))
    consume = partial(node.runnel, "consume", "--topic=thinned", "--group=g", "--idle=1s")
    write(node.runnel, range(500))
    consumed = consume() if is_caught_up else []
    set_partitions(node.runnel, 5)
    write(node.runnel, range(500, 1_500))
    consumed += consume()
    first_after_a_second = 1_008
    kept = [*range(DEVICES), *range(first_after_a_second, first_after_a_second + DEVICES)]
    assert by_device(numbers_of(consumed)) == by_device(kept)


def test_a_write_that_is_retried_after_a_raise_is_stored_once(node):
    for count in [2, 3, 7]:
        set_partitions(node.runnel, count)
        assert (
            post(f"{node.http}/v1/write/default/rows", csv(range(100)), "text/csv", "-HIdempotency-Key: k").status
            == 200
        )
    assert sorted(numbers_of(node.runnel("sql", "SELECT n FROM rows"))) == list(range(100))


def test_nothing_is_lost_or_reordered_under_load_and_kills(tmp_path):
    with scaled([tmp_path / name for name in "abc"]) as nodes:
        runnel = Runnel.at(nodes.address)
        set_partitions(runnel, 1)
        topic = resource("Topic", "rows", table="rows", mode="live")
        apply(runnel, topic, resource("ConsumerGroup", "ordered", topics=["rows"], ordered=True))
        runnel("sql", "latest := rows -> (store table by device); total := rows -> (aggregate sum(n) as n)")
        with sending(partial(write, runnel), 5 * DEVICES) as sent:
            for count, victim in [(2, 1), (5, 2), (9, 1)]:
                await_growth(lambda: len(sent))
                set_partitions(runnel, count)
                nodes.restart(victim)
        consumed = runnel("consume", "--topic=rows", "--group=ordered", f"--max-rows={len(sent)}")
        assert by_device(numbers_of(consumed)) == by_device(sent)
        await_value(lambda: numbers_of(runnel("sql", "SELECT n FROM total")), [sum(sent)])
        await_value(lambda: numbers_of(runnel("sql", "SELECT n FROM latest ORDER BY n")), sent[-DEVICES:])
