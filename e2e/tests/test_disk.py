"""A file system that really fills up, under a node without Kubernetes. Mounting one needs root."""

import pytest

from harness.commands import Failed, Runnel, await_value, run, serving


@pytest.fixture
def small_disk(tmp_path):
    run("mount", "--types", "tmpfs", "--options", "size=1g", "tmpfs", str(tmp_path))
    yield tmp_path
    run("umount", str(tmp_path))


def succeeds(runnel, *arguments, stdin):
    try:
        runnel(*arguments, stdin=stdin)
    except Failed:
        return False
    return True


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
        await_value(lambda: succeeds(runnel, "write", "kept", stdin="n\n2\n"), True)
        assert [row["n"] for row in runnel("consume", "--topic", "t", "--group", "g", "--max-rows", "1")] == [2]
