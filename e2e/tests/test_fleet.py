"""What a fleet does to a rollup, with default settings unless a test must not wait for them."""

import time

from harness.commands import Runnel, await_value, failure, free_addresses, serving
from harness.nodes import declare_stream

COLUMNS = "columns: [{name: turbine, type: string, category: tag}, {name: watts, type: double}]"
ROLLUP = "(aggregate count(*) as readings by turbine size = 1s window_cols = true)"


def now():
    return int(time.time() * 1_000)


def write(runnel, *rows):
    lines = "".join(",".join(map(str, row)) + "\n" for row in rows)
    runnel("write", "turbines", "--tags=turbine", stdin=f"time,turbine,watts\n{lines}")


def scan(runnel, name, *columns):
    return [tuple(row[column] for column in columns) for row in runnel("sql", f"(scan all from {name})")]


def counted(runnel, turbine):
    return sum(count for name, count in scan(runnel, "rollup", "turbine", "readings") if name == turbine)


def test_a_fast_clock_makes_no_healthy_row_late_even_behind_a_filter(node):
    runnel = node.runnel
    declare_stream(runnel, "turbines", COLUMNS)
    runnel("sql", f"rollup := turbines -> (filter by watts > 0) -> {ROLLUP}")
    write(runnel, (now() + 600_000, "fast", 0))
    for _ in range(3):
        write(runnel, *[(now(), "healthy", 10)] * 120)

    def after_a_later_row():
        write(runnel, (now(), "other", 10))
        return counted(runnel, "healthy")

    await_value(after_a_later_row, 360)
    assert runnel("sql", "show(rollup)")[0]["LateRows"] == 0


def test_the_rows_that_a_forwarder_held_through_an_outage_reach_the_rollup(tmp_path):
    [address] = free_addresses(1)
    start = now() - 60_000
    with serving(tmp_path / "buffer", "--forward-to", f"http://{address}") as (forwarder, _):
        for second in range(30):
            write(Runnel.at(forwarder), (start + second * 1_000, "remote", 10))
        # The cluster first runs where the forwarder cannot reach it, and closes those windows.
        with serving(tmp_path / "data") as (elsewhere, _):
            runnel = Runnel.at(elsewhere)
            declare_stream(runnel, "turbines", COLUMNS)
            runnel("sql", f"rollup := turbines -> {ROLLUP}")
            write(runnel, (start + 40_000, "local", 10), (now(), "local", 10))
            await_value(lambda: counted(runnel, "local"), 1)
        with serving(tmp_path / "data", "--listen", address) as (reachable, _):
            await_value(lambda: counted(Runnel.at(reachable), "remote"), 30)
            assert Runnel.at(reachable)("sql", "show(rollup)")[0]["CorrectedRows"] == 30


def test_history_that_is_loaded_one_device_after_another_is_backfilled_whole(node):
    runnel, turbines = node.runnel, ["a", "b", "c"]
    for turbine in turbines:
        write(runnel, *[(1_700_000_000_000 + second * 1_000, turbine, 10) for second in range(10_000)])
    write(runnel, (now(), "later", 10))
    runnel("sql", f"rollup := turbines -> (backfill) -> {ROLLUP}")
    await_value(lambda: [counted(runnel, turbine) for turbine in turbines], [10_000] * 3)


def test_a_key_that_is_written_three_times_counts_once_below_a_table_or_an_aggregate(node):
    runnel = node.runnel
    declare_stream(runnel, "turbines", COLUMNS)
    parents = {"latest": "(store table by turbine)", "peaks": "(aggregate max(watts) as watts by turbine)"}
    for name, operator in parents.items():
        runnel("sql", f"{name} := turbines -> {operator}  {name}_total := {name} -> (aggregate sum(watts), count(*))")
    for second in range(3):
        write(runnel, (1_700_000_000_000 + second * 1_000, "a", 10))
        for name in parents:
            expected = [(f"2023-11-14T22:13:2{second}Z", 10, 1)]
            await_value(
                lambda name=name: scan(runnel, f"{name}_total", "event_time", "sum(watts)", "count(*)"), expected
            )


def test_a_nan_is_kept_but_passes_no_comparison_and_spoils_no_aggregate(node):
    runnel = node.runnel
    write(runnel, (now(), "a", 150.5), (now(), "a", "NaN"), (now(), "a", 49.5))
    runnel(
        "sql",
        """high := turbines -> (backfill) -> (filter by watts > 100) -> (store stream)
        total := turbines -> (backfill) -> (aggregate avg(watts) as mean, sum(watts) as total, max(watts) as peak)""",
    )
    await_value(lambda: scan(runnel, "total", "mean", "total", "peak"), [(100, 200, 150.5)])
    await_value(lambda: scan(runnel, "high", "watts"), [(150.5,)])
    assert len(runnel("sql", "(scan all from turbines) -> (filter by is_nan(watts))")) == 1


def test_a_rollup_whose_raw_rows_have_expired_gains_an_aggregate_and_keeps_its_history(node):
    runnel = node.runnel

    def apply(aggregates, more=""):
        definition = f"rollup := turbines -> (aggregate {aggregates} size = 1s window_cols = true)"
        head = "apiVersion: runnel.dev/v1alpha1\nkind: Pipeline\nmetadata: {name: rollup}\n"
        return failure(runnel, "apply", "--filename=-", stdin=f'{head}spec: {{definition: "{definition}", {more}}}\n')

    declare_stream(runnel, "turbines", f"{COLUMNS}, retention: {{ms: 500}}, watermark: {{idleTimeout: 200ms}}")
    assert apply("sum(watts) as total") == ""
    write(runnel, (1_700_000_000_000, "a", 10))
    await_value(lambda: (scan(runnel, "rollup", "total"), scan(runnel, "turbines")), ([(10,)], []))

    assert apply("sum(watts) as total, max(watts) as peak") == ""
    write(runnel, (1_700_000_001_000, "a", 20))
    await_value(lambda: scan(runnel, "rollup", "total", "peak"), [(10, None), (20, 20)])

    assert apply("min(watts) as total", "rebuild: once") != ""
    assert scan(runnel, "rollup", "total") == [(10,), (20,)]
