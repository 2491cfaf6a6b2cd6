"""The main job gives the same figures on Kubernetes, without it, and while its pod is being deleted."""

import gzip
import json

from harness.commands import ROOT, WAIT_SECONDS, Runnel, await_value, running
from harness.kubernetes import TIMEOUT

MANIFEST = str(ROOT / "e2e/weather/weather.yaml")
READINGS = gzip.decompress((ROOT / "e2e/weather/weather.csv.gz").read_bytes()).decode()
WRITE = ["write", "nyc.weather", "--time-column", "time_hour", "--tags", "origin"]
CONSUME = ["consume", "--topic", "readings", "--group", "dashboard"]


def check_readings(rows):
    assert len(rows) == len({(row["_partition"], row["_offset"]) for row in rows}) == 26_115
    assert {tuple(row) for row in rows} == {
        ("event_time", "origin", "temp", "humid", "_stream", "_partition", "_offset")
    }


def check_snapshot_and_queries(runnel):
    assert len(runnel("consume", "--topic", "july", "--group", "report")) == 2_228
    assert len(runnel("sql", "(scan all from nyc.jfk)")) == 8_706
    # The tables are other definitions than the one whose lag was awaited.
    await_value(lambda: {row["LagRows"] for row in runnel("sql", "SHOW STREAMS")}, {0, None})
    [latest] = runnel("sql", '(get "JFK" from nyc.latest)')
    assert (latest["temp"], latest["event_time"]) == (30.02, "2013-12-30T23:00:00Z")
    [extremes] = runnel("sql", '(get "EWR" from nyc.extremes)')
    assert (extremes["n"], extremes["low"], extremes["high"]) == (8_702, 10.94, 100.04)


def apply(namespace):
    namespace.kubectl("apply", "--filename", MANIFEST)
    namespace.await_ready("--filename", MANIFEST)


def await_dashboard(namespace, consumers, lag):
    def shown():
        columns = namespace.columns("consumergroup/dashboard")
        return columns["CONSUMERS"], columns["LAG"], columns["READY"]

    await_value(shown, (str(consumers), str(lag), "True"))


def test_without_kubernetes(node_address):
    runnel = Runnel.at(node_address)

    def lag():
        subscriptions = runnel("sql", "SHOW SUBSCRIPTIONS DETAILS")
        return sum(row["LagRows"] for row in subscriptions if row["ConsumerGroupName"] == "dashboard")

    runnel("apply", "-f", MANIFEST)
    runnel(*WRITE, stdin=READINGS)
    await_value(lag, 34_821)
    check_readings(runnel(*CONSUME, "--idle", "1s"))
    assert lag() == 8_706
    check_snapshot_and_queries(runnel)


def test_status_shows_lag_rise_and_fall_and_consumers_come_and_go(namespace, tmp_path):
    apply(namespace)
    await_dashboard(namespace, consumers=0, lag=0)
    namespace.inside("plant-0")(*WRITE, stdin=READINGS)
    await_dashboard(namespace, consumers=0, lag=34_821)

    consumed = tmp_path / "consumed.jsonl"
    with namespace.forwarded() as runnel, consumed.open("w") as output:
        with running(*runnel.prefix, *CONSUME, "--consumer", "screen", stdout=output) as consumer:
            await_dashboard(namespace, consumers=1, lag=8_706)
            readings, jfk = namespace.status("consumergroup/dashboard")["subscriptions"]
            assert (readings["state"], readings["consumers"]) == ("Active", ["screen"])
            assert (readings["committedRows"], readings["lagRows"], readings["inFlightRows"]) == (26_115, 0, 0)
            assert (jfk["state"], jfk["consumers"], jfk["lagRows"]) == ("Idle", [], 8_706)
            consumer.terminate()
            assert consumer.wait(WAIT_SECONDS) == 0
        await_dashboard(namespace, consumers=0, lag=8_706)
        check_snapshot_and_queries(runnel)
    check_readings([json.loads(line) for line in consumed.read_text().splitlines()])

    def july():
        return [
            (subscription["consumerGroup"], subscription["lagRows"])
            for subscription in namespace.status("topic/july")["subscriptions"]
        ]

    await_value(july, [("report", 0)])
    await_value(lambda: [output["rowsIn"] for output in namespace.status("pipeline/airports")["outputs"]], [26_115] * 3)
    await_value(lambda: namespace.columns("stream/weather")["ROWS"], "26115")


def test_deleting_the_pod_changes_no_figure(namespace, tmp_path):
    apply(namespace)
    runnel = namespace.client_pod()

    def delete_pod():
        namespace.kubectl("delete", "pod", "plant-0")

    # One writer and one consumer run right through the first deletion.
    half, consumed = READINGS.index("\n", len(READINGS) // 2) + 1, tmp_path / "consumed.jsonl"
    with (
        consumed.open("w") as output,
        running(*runnel.prefix, *CONSUME, "--max-rows", "26115", stdout=output) as consumer,
        running(*runnel.prefix, *WRITE) as writer,
    ):
        writer.stdin.write(READINGS[:half])
        writer.stdin.flush()
        await_value(lambda: consumed.stat().st_size > 0, True)
        delete_pod()
        writer.communicate(READINGS[half:], timeout=WAIT_SECONDS)
        assert (writer.returncode, consumer.wait(WAIT_SECONDS)) == (0, 0)
    check_readings([json.loads(line) for line in consumed.read_text().splitlines()])

    delete_pod()
    namespace.kubectl("wait", "--for=create", "pod/plant-0", TIMEOUT)
    namespace.await_ready("pod/plant-0")
    await_dashboard(namespace, consumers=0, lag=8_706)
    check_snapshot_and_queries(namespace.inside("plant-0"))
