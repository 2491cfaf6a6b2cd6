"""Disks that really fill up or fail, under nodes without Kubernetes. Mounting and tracing need root."""

import shutil
import subprocess

import pytest

from harness.commands import WAIT_SECONDS, Failed, Runnel, await_value, failure, run, running, serving
from harness.nodes import declare_stream, founded, listening
from harness.usage import megabytes, watched


@pytest.fixture
def small_disk(tmp_path):
    run("mount", "--types", "tmpfs", "--options", "size=1g", "tmpfs", str(tmp_path))
    yield tmp_path
    run("umount", str(tmp_path))


def test_a_nearly_full_disk_refuses_rows_and_recovers_when_a_stream_is_deleted(small_disk):
    with serving(small_disk) as (address, _):
        runnel = Runnel.at(address)
        runnel("write", "kept", stdin="n\n1\n")
        with pytest.raises(Failed, match="nearly full"):
            runnel("bench", "--rows", "20000000")

    with serving(small_disk) as (address, _):
        runnel = Runnel.at(address)
        # A restart frees some of the journal.
        with pytest.raises(Failed, match="nearly full"):
            runnel("bench", "--rows", "20000000")
        runnel("sql", "CREATE TOPIC t WITH ('table' = 'kept', 'mode' = 'live')")
        assert [row["n"] for row in runnel("consume", "--topic", "t", "--group", "g", "--max-rows", "1")] == [1]

        runnel("sql", "delete(bench.rows)")
        await_value(lambda: failure(runnel, "write", "kept", stdin="n\n2\n"), "")
        assert [row["n"] for row in runnel("consume", "--topic", "t", "--group", "g", "--max-rows", "1")] == [2]


def test_a_node_that_fills_up_stops_no_write_and_recovers_when_the_stream_is_deleted(small_disk, tmp_path_factory):
    with founded([tmp_path_factory.mktemp("node"), tmp_path_factory.mktemp("node"), small_disk]) as runnel:
        runnel("bench", "--rows", "10000000", "--batch-rows", "8000")
        runnel("cluster", "scale", "3")
        await_value(lambda: "node 2: the disk is nearly full" in failure(runnel, "cluster", "status"), True)
        await_value(lambda: failure(runnel, "write", "kept", stdin="n\n1\n"), "")

        runnel("sql", "delete(bench.rows)")
        await_value(lambda: failure(runnel, "cluster", "status"), "")
        await_value(lambda: failure(runnel, "write", "kept", stdin="n\n2\n"), "")


def test_a_node_restarts_with_no_byte_free(small_disk):
    with serving(small_disk / "data") as (address, _):
        Runnel.at(address)("bench", "--rows", "100000")
        await_value((small_disk / "data/ballast").exists, True)
    assert "No space left" in failure(run, "dd", "if=/dev/zero", f"of={small_disk / 'filler'}", "bs=1M")
    with serving(small_disk / "data") as (address, _):
        runnel = Runnel.at(address)
        assert runnel("sql", "SHOW STREAMS")[0]["Rows"] == 100_000
        assert "nearly full" in failure(runnel, "write", "kept", stdin="n\n1\n")


def apply_pipeline(runnel, definition, more=""):
    head = "apiVersion: runnel.dev/v1alpha1\nkind: Pipeline\nmetadata: {name: p}\n"
    runnel("apply", "--filename=-", stdin=f"{head}spec: {{definition: '{definition}', {more}}}\n")


def leave_room_for_rows(disk, room_megabytes):
    """Fills the disk with a file, but for that much beyond the node's reserve and the most that its journals take."""
    free_bytes = (256 + 300 + room_megabytes) << 20
    run("fallocate", f"--length={shutil.disk_usage(disk).free - free_bytes}", str(disk / "filler"))


def post(node, table):
    return run(
        "curl",
        "--silent",
        "--header",
        "content-type: text/csv",
        "--data-binary",
        "counter\n1\n",
        f"{node.http}/v1/write/default/{table}",
    )


def test_a_slow_pipeline_slows_its_writers_and_the_disk_does_not_fill(small_disk):
    with listening(small_disk / "data") as node:
        runnel = node.runnel
        declare_stream(runnel, "rows", "partitions: 1, retention: {bytes: 1000000}")
        runnel("bench", "--stream=rows", "--rows=1000")
        apply_pipeline(runnel, "w := rows -> (aggregate count(voltage) by device size = 100s hop = 1s)")
        leave_room_for_rows(small_disk, 150)
        with running(*runnel.prefix, "bench", "--stream=rows", "--rows=100000000") as writer:
            await_value(lambda: runnel("sql", "show(rows)")[0]["HeldBytes"] > 30_000_000, True)
            await_value(lambda: "are behind" in post(node, "rows"), True)
            runnel("write", "other", stdin="n\n1\n")
            assert writer.poll() is None


def test_a_paused_pipeline_gives_up_more_input_than_there_is_room_for_and_says_so(small_disk):
    with serving(small_disk / "data") as (address, _):
        runnel = Runnel.at(address)
        declare_stream(runnel, "rows", "retention: {bytes: 1000000}")
        runnel("bench", "--stream=rows", "--rows=1000")
        runnel("sql", "passed := rows -> (filter by voltage >= -1000)")
        definition = "kept := passed -> (store stream)"
        apply_pipeline(runnel, definition, "paused: true")
        leave_room_for_rows(small_disk, 200)

        def has_given_up():
            runnel("bench", "--stream=rows", "--rows=300000")
            try:
                apply_pipeline(runnel, definition, "paused: true")
            except Failed as refusal:
                return "cannot resume" in str(refusal)
            return False

        await_value(has_given_up, True)
        await_value(lambda: runnel("sql", "show(passed)")[0]["HeldBytes"], 0)
        apply_pipeline(runnel, definition, "rebuild: again, discardHistory: true")


def test_retention_bounds_the_folder_and_a_deleted_stream_leaves_those_that_it_was_mixed_with(tmp_path):
    with founded([tmp_path]) as runnel:

        def write(stream, rows):
            runnel("bench", "--stream", stream, "--rows", str(rows), "--batch-rows", "8000")

        declare_stream(runnel, "brief", "partitions: 1, retention: {bytes: 50000000}")
        with watched([tmp_path]) as sizes:
            for _ in range(10):
                write("brief", 1_200_000)
                write("kept", 50_000)
                write("doomed", 150_000)
        assert max(sizes) < 1000, "1.4 GB were written"

        runnel("sql", "delete(doomed)")
        # 50 MB are kept in each stream, and a generation of expired rows may remain.
        await_value(lambda: megabytes(tmp_path / "fjall/keyspaces") < 270, True)
        assert len(runnel("sql", "(scan all from kept) -> (filter by offset % 1000 = 0) -> (project device)")) == 500


def test_a_write_waits_for_a_real_sync_and_one_that_fails_stops_the_node(tmp_path):
    with serving(tmp_path / "data") as (address, node):
        runnel = Runnel.at(address)
        runnel("write", "kept", stdin="n\n1\n")
        injection = ["--trace=fdatasync", "--inject=fdatasync:error=EIO", f"--output={tmp_path / 'trace'}"]
        # It finds the threads through /proc, and the one mounted here is that of the test cluster.
        strace = ["unshare", "--mount-proc", "strace", "--follow-forks", f"--attach={node.pid}", *injection]
        with subprocess.Popen(strace, stderr=subprocess.PIPE, text=True) as tracer:
            assert "threads" in tracer.stderr.readline()
            with running(*runnel.prefix, "write", "kept") as writer:
                writer.stdin.write("n\n2\n")
                writer.stdin.close()
                try:
                    assert node.wait(WAIT_SECONDS) == 1
                finally:
                    tracer.kill()
                assert writer.poll() != 0
