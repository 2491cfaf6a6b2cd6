"""A Pipeline on three nodes, edited as it would be from Git."""

from harness.commands import await_value

DEFINITION = """
    minutes := readings -> (filter by n >= 0) -> (aggregate {measure} as value size = 1m window_cols = true)
    ratios := readings -> (project 100 / n as ratio) -> (store stream retention = 7d)
"""


def test_a_live_pipeline_is_edited_paused_and_rebuilt(three_nodes):
    plant = three_nodes
    columns = [{"name": "device", "type": "string", "category": "tag"}, {"name": "n", "type": "int64"}]
    watermark = {"idleTimeout": "2s", "advanceWhenIdle": False}
    plant.apply("Stream", "readings", table="readings", partitions=4, columns=columns, watermark=watermark)

    def declare(measure, **more):
        plant.apply("Pipeline", "p", definition=DEFINITION.format(measure=measure), **more)

    def figures(*names):
        return [[output[name] for name in names] for output in plant.status("pipeline/p")["outputs"]]

    def await_accepted():
        generation = plant.get("pipeline/p")["metadata"]["generation"]
        await_value(lambda: plant.status("pipeline/p")["observedGeneration"], generation)
        plant.await_ready("pipeline/p")

    declare("sum(n)")
    plant.await_ready("stream/readings", "pipeline/p")
    with plant.forwarded() as runnel:

        def minutes():
            return [row["value"] for row in runnel("sql", "(scan all from minutes)")]

        runnel("write", "readings", stdin="time,device,n\n1000,a,4\n2000,b,0\n3000,c,5\n61000,a,1\n")
        await_value(minutes, [9])
        runnel("write", "readings", stdin="time,device,n\n4000,a,7\n")
        await_value(lambda: figures("rowsIn", "rowsOut", "correctedRows", "failedRows"), [[5, 2, 1, 0], [5, 4, 0, 1]])
        assert "zero" in plant.status("pipeline/p")["outputs"][1]["lastError"]

        declare("sum(n)", paused=True)
        await_accepted()
        runnel("write", "readings", stdin="time,device,n\n121000,a,1\n")
        await_value(lambda: figures("lagRows"), [[1], [1]])

        declare("max(n)")
        assert "spec.rebuild" in plant.await_problem("pipeline/p", "Stalled", "IncompatibleChange")
        assert minutes() == [16]

        declare("max(n)", rebuild="2")
        await_accepted()
        await_value(minutes, [7, 1])
        await_value(lambda: figures("rowsIn", "lateRows", "lagRows"), [[6, 0, 0], [6, 0, 0]])


def test_corrected_and_dropped_rows_show_and_a_rebuild_keeps_history(plant):
    columns = [{"name": "n", "type": "int64"}]
    plant.apply("Stream", "readings", table="readings", columns=columns)

    def declare(size, **more):
        rollup = f"(aggregate sum(share) as total size = {size} window_cols = true)"
        definition = f"shares := readings -> (project 100 / n as share) -> {rollup}"
        plant.apply("Pipeline", "p", definition=definition, **more)

    declare("1m")
    plant.await_ready("stream/readings", "pipeline/p")
    with plant.forwarded() as runnel:

        def totals():
            return [row["total"] for row in runnel("sql", "(scan all from shares)")]

        runnel("write", "readings", stdin="time,n\n1000,4\n2000,0\n121000,1\n")
        await_value(lambda: totals()[:1], [25])
        runnel("write", "readings", stdin="time,n\n3000,5\n")
        await_value(lambda: [plant.columns("pipeline/p")[name] for name in ("CORRECTED", "DROPPED")], ["1", "1"])
        status = plant.status("pipeline/p")
        for figures in (status, status["outputs"][0]):
            assert [figures[f"{kind}Rows"] for kind in ("corrected", "dropped", "late", "stale")] == [1, 1, 0, 0]
        await_value(lambda: "RowsDropped" in plant.reasons_of_events("p"), True)

        plant.apply("Stream", "readings", table="readings", columns=columns, retention={"ms": 1})
        await_value(lambda: plant.status("stream/readings")["rows"], 0)
        declare("5m", rebuild="1")
        message = plant.await_problem("pipeline/p", "Stalled", "IncompatibleChange")
        assert "4 rows that default.readings no longer holds" in message
        assert totals()[0] == 45

        declare("5m", rebuild="1", discardHistory=True)
        plant.await_ready("pipeline/p")
        assert totals() == []


def test_a_refused_rebuild_goes_ahead_once_the_pipeline_below_permits_it(plant):
    def parent(name, **more):
        plant.apply("Pipeline", "above", definition=f"copy := rows -> (project n as {name}) -> (store stream)", **more)

    def child(name, **more):
        plant.apply("Pipeline", "below", definition=f"total := copy -> (aggregate sum({name}) as total)", **more)

    plant.apply("Stream", "rows", table="rows", columns=[{"name": "n", "type": "int64"}])
    parent("old")
    child("old")
    plant.await_ready("pipelines", "--all")
    parent("new", rebuild="1")
    assert "would also drop default.total" in plant.await_problem("pipeline/above", "Stalled", "IncompatibleChange")

    child("new", rebuild="1")
    plant.await_ready("pipeline/above")
    await_value(lambda: plant.status("pipeline/below")["observedGeneration"], 2)
    plant.await_ready("pipeline/below")
