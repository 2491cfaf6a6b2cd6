"""Retention, resets, processors and files, declared as resources on three nodes."""

import subprocess

import pytest
from tsfile import to_dataframe

from harness.commands import WAIT_SECONDS, Failed, await_value


def csv(numbers):
    return "time,device,n\n" + "".join(f"{n * 1000},d{n % 2},{n}\n" for n in numbers)


def test_declared_topics_and_groups_do_what_their_fields_say(three_nodes, tmp_path):
    plant = three_nodes
    columns = [{"name": "device", "type": "string", "category": "tag"}, {"name": "n", "type": "int64"}]
    plant.apply("Stream", "kept", table="kept", partitions=4, columns=columns)
    plant.apply("Stream", "brief", table="brief", columns=columns, retention={"ms": 1})
    processor = {"name": "tumbling-time-sampling-processor", "parameters": {"tumbling-time.interval-seconds": "10"}}
    plant.apply("Topic", "thinned", table="kept", mode="live", processor=processor, orderMode="per-writer")
    plant.apply("Topic", "files", table="kept", mode="live", format="SubscriptionTsFileHandler", looseRange="all")
    plant.apply("Topic", "hasty", table="brief", mode="incremental", retention={"bytes": 1})
    for name in ["thinned", "files", "hasty"]:
        plant.apply("ConsumerGroup", name, topics=[name])
    plant.await_ready("streams,topics,consumergroups", "--all")
    with pytest.raises(Failed, match="retention cannot change"):
        plant.apply("Topic", "hasty", table="brief", mode="incremental", retention={"bytes": 2})

    def figures(group, *names):
        [subscription] = plant.status(f"consumergroup/{group}")["subscriptions"]
        return [subscription[name] for name in names]

    def warnings():
        events = plant.kubectl(
            "get",
            "events",
            "--field-selector=reason=RowsLost,type=Warning",
            r"--output=jsonpath={range .items[*]}{.involvedObject.kind} {.message}{'\n'}{end}",
        )
        return sorted({line.split()[0] for line in events.splitlines() if line.endswith(" and 20 in all")})

    with plant.forwarded() as runnel:

        def consume(name, *flags):
            return runnel("consume", "--topic", name, "--group", name, "--idle", "0s", *flags)

        runnel("write", "kept", stdin=csv(range(30)))
        assert sorted(row["n"] for row in consume("thinned")) == [0, 1, 10, 11, 20, 21]
        plant.apply("ConsumerGroup", "thinned", topics=["thinned"], reset={"id": "again", "to": "earliest"})
        await_value(lambda: figures("thinned", "lagRows", "committedRows"), [30, 6])
        assert len(consume("thinned")) == 6

        files = consume("files", "--save-dir", str(tmp_path))
        assert sorted(n for file in files for n in to_dataframe(file["file"])["n"]) == list(range(30))

        for first in [0, 10, 20]:
            runnel("write", "brief", stdin=csv(range(first, first + 10)))
        await_value(lambda: figures("hasty", "lostRows", "lagRows", "skippedRows"), [20, 10, 0])
        await_value(warnings, ["ConsumerGroup", "Topic"])
        command = [*runnel.prefix, "consume", "--topic", "hasty", "--group", "hasty", "--idle", "0s"]
        ran = subprocess.run(command, capture_output=True, text=True, timeout=WAIT_SECONDS, check=True)
        assert "retention removed 20 rows of default.brief" in ran.stderr
        assert len(ran.stdout.splitlines()) == 10
