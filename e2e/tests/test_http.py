"""The HTTP routes, with curl."""

import gzip
import json

from harness.commands import await_value, free_addresses, serving
from harness.curl import curl, post

CSV = "When;Site;Temp\r\n2024-03-01 08:00;a;20.5\r\n2024-03-02;b;NA\r\n"
ROWS = [
    {"event_time": "2024-03-01T08:00:00Z", "site": "a", "temp": 20.5},
    {"event_time": "2024-03-02T00:00:00Z", "site": "b", "temp": None},
]
QUERY = "(scan all from readings) -> (project site, temp)"


def rows(answer):
    assert answer.status == 200, answer
    return [
        {key: value for key, value in json.loads(line).items() if key != "offset"} for line in answer.text.splitlines()
    ]


def test_csv_and_json_are_written_and_queried(node, tmp_path):
    write, sql = f"{node.http}/v1/write/plant/readings", f"{node.http}/v1/sql?database=plant"
    answer = post(f"{write}?time-column=when&tags=site", CSV, "text/csv; charset=UTF-8")
    assert answer.json == {"rows": 2, "notes": ["new columns: site string, temp double"]}
    assert post(write, json.dumps(ROWS, indent=2), "application/json").json == {"rows": 2, "notes": []}
    (tmp_path / "packed").write_bytes(gzip.compress("\n".join(map(json.dumps, ROWS)).encode()))
    headers = ["-HContent-Type: application/x-ndjson", "-HContent-Encoding: gzip", "-HTransfer-Encoding: chunked"]
    assert curl(write, "--data-binary", f"@{tmp_path}/packed", *headers).json["rows"] == 2

    assert rows(curl(sql, "-d", QUERY)) == ROWS * 3
    assert curl(sql, "-d", "DESCRIBE readings", "-HAccept: text/csv").text.splitlines()[:3] == [
        "ColumnName,DataType,Category",
        "event_time,timestamp,field",
        "site,string,tag",
    ]


def test_a_retry_with_the_same_key_adds_no_duplicates(node, tmp_path):
    def send(key, body):
        return post(f"{node.http}/v1/write/db/rows", body, "text/csv", f"-HIdempotency-Key: {key}").json["rows"]

    assert [send("a", "n\n1\n"), send("a", "n\n1\n"), send("b", "n\n1\n"), send("a", "n\n2\n")] == [1] * 4
    (tmp_path / "packed").write_bytes(gzip.compress(b"n\n1\n"))
    headers = ["-HContent-Type: text/csv", "-HContent-Encoding: gzip", "-HIdempotency-Key: a"]
    assert curl(f"{node.http}/v1/write/db/rows", "--data-binary", f"@{tmp_path}/packed", *headers).status == 200
    assert [row["n"] for row in node.runnel("sql", "(scan all from db.rows)")] == [1, 1, 2]


def test_what_is_wrong_gets_json_and_writes_nothing(node):
    write, sql = f"{node.http}/v1/write/db/rows", f"{node.http}/v1/sql"
    assert post(write, "n\n" + "1\n" * 20_000 + "1,5\n", "text/csv").refuses(400, "line 20002")
    assert post(write, '[{"n": 1}, {"n": ', "application/json").refuses(400, "ends in the middle")
    assert post(write, "n\n1\n", "text/csv", "-HContent-Encoding: gzip").refuses(400, "gzip")
    assert post(write, "n\n1\n", "text/csv; charset=latin1").refuses(415, "send UTF-8")
    assert post(f"{write}?tag=n", "n\n1\n", "text/csv").refuses(400, "unknown field `tag`")
    assert curl(write, "-d", "n\n1\n").refuses(415, "make it text/csv")
    assert curl(write).refuses(405, "POST")
    assert curl(f"{node.http}/v2").refuses(404, "/v1/sql")
    assert curl(sql, "-d", "SHOW STREAM").refuses(400, "line 1")
    assert curl(sql, "-d", "(scan all from rows)").json["reason"] == "NotFound"

    assert post(write, "n\n1\n", "text/csv", "-HOrigin: https://example.com").refuses(403, "web pages")
    assert post(sql, "made := (topic partitions = 1)", "text/plain", "-HOrigin: null").refuses(403, "web pages")
    assert node.runnel("sql", "SHOW STREAMS") == []


def test_a_forwarder_has_the_same_routes(node, tmp_path):
    [http] = free_addresses(1)
    with serving(tmp_path / "buffer", "--forward-to", f"http://{node.grpc}", "--http", http):
        for _ in range(2):
            url = f"http://{http}/v1/write/plant/readings?time-column=when&tags=site"
            assert post(url, CSV, "text/csv", "-HIdempotency-Key: once").json["rows"] == 2
        assert post(url, "when,site,temp\n2024-03-03,c,1\n", "text/csv").json["rows"] == 1
        await_value(lambda: [row["Rows"] for row in node.runnel("sql", "SHOW STREAMS")], [3])
        assert rows(curl(f"http://{http}/v1/sql?database=plant", "-d", QUERY))[:2] == ROWS
