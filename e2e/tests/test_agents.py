"""Line protocol, OTLP and Prometheus remote write."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from subprocess import DEVNULL
from urllib.parse import quote

import grpc
import pytest
from influxdb_client import InfluxDBClient, Point
from influxdb_client.client.write_api import SYNCHRONOUS
from opentelemetry.exporter.otlp.proto.grpc import log_exporter as grpc_logs
from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as grpc_metrics
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http import log_exporter as http_logs
from opentelemetry.exporter.otlp.proto.http import metric_exporter as http_metrics
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from urllib3 import Retry

from harness.commands import WAIT_SECONDS, await_value, failure, free_addresses, running, serving
from harness.curl import curl, post
from harness.doors import by_command
from harness.nodes import declare_stream, listening, started
from harness.tls import secured

# The shapes of Telegraf's cpu, system and procstat inputs.
TELEGRAF = """\
cpu,cpu=cpu0,host=edge\\ 1 usage_idle=98.5,usage_user=1 1790000000000000000
system,host=edge\\ 1 load1=0.2,n_cpus=2i 1790000000000000000
system,host=edge\\ 1 uptime=1249632u,uptime_format="14 days, 11:07" 1790000000000000000
procstat,host=edge\\ 1,pid=17 pid=17i,running=true 1790000000000000000
"""
RESOURCE = Resource({"service.name": "pump", "host.name": "edge"})


def rows(node, query):
    return [] if failure(node.runnel, "sql", query) else by_command(node, query)


def lines(url, body, *flags):
    return post(url, body, "text/plain; charset=utf-8", *flags)


@pytest.mark.parametrize(
    "route", ["write?db=t&rp=autogen&consistency=any", "api/v2/write?bucket=t&org=o", "api/v3/write_lp?db=t"]
)
def test_telegrafs_lines_are_read_and_the_same_request_is_stored_once(node, tmp_path, route):
    assert curl(f"{node.http}/ping").status == 204
    assert curl(f"{node.http}/query", "--data-urlencode", 'q=CREATE DATABASE "t"').status == 200
    (tmp_path / "body").write_bytes(gzip.compress(TELEGRAF.encode()))
    for _ in range(2):
        headers = "--header", "Content-Encoding: gzip", "--header", "Authorization: Token "
        assert curl(f"{node.http}/{route}", "--data-binary", f"@{tmp_path}/body", *headers).status == 204
    assert rows(node, "SELECT * FROM t.cpu") == [["2026-09-21T14:13:20Z", "cpu0", "edge 1", 98.5, 1]]
    assert rows(node, "SELECT n_cpus, uptime_format FROM t.system") == [[2, None], [None, "14 days, 11:07"]]
    assert rows(node, "SELECT pid, pid_field FROM t.procstat") == [["17", 17]]


def test_bad_lines_are_set_aside_unless_the_request_must_be_whole(node):
    declare_stream(node.runnel, "fixed", "allowNewColumns: false")
    node.runnel("sql", "copy := fixed -> (store stream)")
    assert lines(f"{node.http}/write?db=default&precision=s", "m n=1i 1790000000").status == 204
    body = 'm n=2i\nm n="two"\nm n=\nother x=1'
    assert lines(f"{node.http}/api/v3/write_lp?db=default&accept_partial=false", body).status == 400
    assert rows(node, "SELECT time, n FROM m") == [["2026-09-21T14:13:20Z", 1]]

    assert lines(f"{node.http}/write?db=default", f"{body}\nfixed x=1\ncopy x=1").refuses(
        400, "partial write: 1 refused"
    )
    assert rows(node, "SELECT n FROM m") == [[1], [2]]
    assert rows(node, "SELECT x FROM other") == [[1]]
    assert rows(node, "SELECT count(*) FROM _rejected") == [[3]]
    assert lines(f"{node.http}/api/v2/write?bucket=default", "nonsense").json["code"] == "invalid"
    assert lines(f"{node.http}/write?db=default&precision=fortnights", "m n=1i").refuses(400, "precision")


def test_each_version_logs_in_in_its_own_way(tmp_path):
    password = "a pass:word+"
    with listening(tmp_path / "data", *secured(tmp_path, password)) as node:

        def status(route, *flags):
            return lines(
                f"{node.http.replace('http', 'https')}/{route}", "m n=1", "--cacert", f"{tmp_path}/ca.crt", *flags
            ).status

        assert status(f"write?db=d&u=root&p={quote(password)}") == 204
        assert status("write?db=d", "--user", f"root:{password}") == 204
        assert status("api/v2/write?bucket=d", "--header", f"Authorization: Token root:{password}") == 204
        assert status("api/v3/write_lp?db=d", "--header", f"Authorization: Bearer root:{password}") == 204
        for route in ["write?db=d&u=root&p=guess", "api/v2/write?bucket=d", "v1/metrics", "v1/logs", "api/v1/write"]:
            assert status(route) == 401, route


def test_influxdb_client_stores_each_point_once_through_a_kill(tmp_path):
    retries = Retry(total=1_000, backoff_factor=0.1, backoff_max=0.5, allowed_methods=None, status_forcelist=[503])
    with started([tmp_path]) as nodes, ThreadPoolExecutor(1) as pool:
        client = InfluxDBClient(nodes.node(0).http, org="any", enable_gzip=True, retries=retries)

        def write(start):
            points = [Point("air").tag("site", "a b").field("n", n).time(n) for n in range(start, start + 50)]
            client.write_api(SYNCHRONOUS).write("plant", record=points + [Point("water").field("n", start).time(start)])

        written = [pool.submit(write, start) for start in range(0, 10_000, 50)]
        written[20].result()
        nodes.restart(0)
        assert [outcome.exception() for outcome in written] == [None] * 200
        assert rows(nodes.node(0), "SELECT count(*), count(DISTINCT n) FROM plant.air") == [[10_000, 10_000]]
        assert rows(nodes.node(0), "SELECT count(*) FROM plant.water") == [[200]]


def exporters(transport, http, address):
    """For metrics and for logs. Both compress, as the Collector does."""
    if transport == "http":
        options = {"compression": Compression.Gzip, "timeout": WAIT_SECONDS}
        metrics = http_metrics.OTLPMetricExporter(f"{http}/v1/metrics?db=apps", **options)
        return metrics, http_logs.OTLPLogExporter(f"{http}/v1/logs?db=apps", **options)
    options = {
        "insecure": True,
        "headers": {"database": "apps"},
        "compression": grpc.Compression.Gzip,
        "timeout": WAIT_SECONDS,
    }
    return grpc_metrics.OTLPMetricExporter(address, **options), grpc_logs.OTLPLogExporter(address, **options)


def logger_to(exporter):
    provider = LoggerProvider(RESOURCE, shutdown_on_exit=False)
    provider.add_log_record_processor(SimpleLogRecordProcessor(exporter))
    return provider.get_logger("pump")


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_the_sdk_keeps_resources_and_histograms_in_three_tables_through_a_kill(tmp_path, transport):
    with started([tmp_path]) as nodes, ThreadPoolExecutor(1) as pool:
        metrics, logs = exporters(transport, nodes.node(0).http, nodes.grpcs[0])
        provider = MeterProvider(
            [PeriodicExportingMetricReader(metrics, float("inf"))], RESOURCE, shutdown_on_exit=False
        )
        meter = provider.get_meter("plant")
        for number in range(10_000):
            meter.create_counter(f"count.{number}").add(number, {f"stray.{number}": True})
        latency = meter.create_histogram("latency", "ms", explicit_bucket_boundaries_advisory=[1, 10])
        for value in [0.5, 3, 4]:
            latency.record(value)
        provider.force_flush(WAIT_SECONDS * 1_000)

        logger = logger_to(logs)
        logged = [
            pool.submit(logger.emit, body="stalled", severity_text="WARN", attributes={"n": n}) for n in range(100)
        ]
        logged[20].result()
        nodes.restart(0)
        logged[-1].result()

        node = nodes.node(0)
        tables = "SELECT table_name FROM information_schema.tables WHERE table_name LIKE 'otel%' ORDER BY 1"
        assert rows(node, tables) == [["otel_histograms"], ["otel_logs"], ["otel_metrics"]]
        counter = "SELECT value, service, json_string('host.name', resource), attributes FROM apps.otel_metrics"
        assert rows(node, f"{counter} WHERE metric = 'count.42'") == [[42, "pump", "edge", '{"stray.42":true}']]
        [[count, total, buckets]] = rows(node, "SELECT count, sum, buckets FROM apps.otel_histograms")
        assert (count, total) == (3, 7.5)
        assert json.loads(buckets) == [{"lower": None, "upper": 1, "count": 1}, {"lower": 1, "upper": 10, "count": 2}]
        stalled = "SELECT json_int('n', attributes) FROM apps.otel_logs WHERE body = 'stalled' AND severity = 'WARN' ORDER BY 1"
        assert rows(node, stalled) == [[n] for n in range(100)]


def test_a_forwarder_buffers_every_protocol_while_its_cluster_is_down(tmp_path):
    [http] = free_addresses(1)
    record = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "json"}}]}]}]}
    with started([tmp_path / "node"]) as nodes:
        with serving(tmp_path / "site", "--forward-to", nodes.address, "--http", http) as (address, _):
            nodes.kill(0)
            assert lines(f"http://{http}/write?db=apps", TELEGRAF).status == 204
            assert post(f"http://{http}/v1/logs?db=apps", json.dumps(record), "application/json").status == 200
            logger_to(exporters("grpc", "", address)[1]).emit(body="grpc")
            nodes.start(0)
            await_value(lambda: rows(nodes.node(0), "SELECT body FROM apps.otel_logs"), [["json"], ["grpc"]])
        assert rows(nodes.node(0), "SELECT usage_idle FROM apps.cpu") == [[98.5]]


def test_prometheus_writes_each_sample_once_through_a_kill(tmp_path):
    [address] = free_addresses(1)
    with started([tmp_path / "node"]) as nodes:
        config = {
            "global": {"scrape_interval": "250ms"},
            "scrape_configs": [
                {"job_name": "self", "static_configs": [{"targets": [address], "labels": {"site": "a"}}]}
            ],
            "remote_write": [
                {"url": f"{nodes.node(0).http}/api/v1/write?db=infra", "queue_config": {"batch_send_deadline": "200ms"}}
            ],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        flags = (
            f"--config.file={tmp_path}/config",
            f"--storage.tsdb.path={tmp_path}/tsdb",
            f"--web.listen-address={address}",
        )

        def stored():
            query = "SELECT CAST(time AS BIGINT) / 1000000 FROM infra.prometheus_samples WHERE metric = 'up' AND job = 'self'"
            return [
                millis for [millis] in rows(nodes.node(0), f"{query} AND json_string('site', labels) = 'a' ORDER BY 1")
            ]

        with running("prometheus", *flags, "--log.level=error", stdout=DEVNULL):
            await_value(lambda: len(stored()) > 3, True)
            before = len(stored())
            nodes.restart(0)
            await_value(lambda: len(stored()) > before + 20, True)
            ours = stored()
            [series] = curl(f"http://{address}/api/v1/query", "--data-urlencode", "query=up[1h]").json["data"]["result"]
        assert ours == [round(seconds * 1_000) for seconds, _ in series["values"]][: len(ours)]


def test_a_request_that_cannot_be_read_is_not_to_be_retried(node):
    version_2 = "application/x-protobuf;proto=io.prometheus.write.v2.Request"
    assert post(f"{node.http}/api/v1/write", "", version_2).refuses(415, "only version 1")
    assert post(f"{node.http}/api/v1/write", "plain", "application/x-protobuf").refuses(400, "Snappy")
    assert post(f"{node.http}/v1/logs", "{", "application/json").status == 400
    assert post(f"{node.http}/v1/logs", "{}", "text/plain").status == 415
