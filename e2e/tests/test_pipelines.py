"""A Pipeline on three nodes, edited as it would be from Git."""

from harness.commands import await_value

DEFINITION = """
    minutes := readings -> (filter by n >= 0) -> (aggregate {measure} as value size = 1m window_cols = true)
    ratios := readings -> (project 100 / n as ratio) -> (store stream retention = 7d)
"""


def test_a_live_pipeline_is_edited_paused_and_rebuilt(three_nodes):
    plant = three_nodes
    columns = [{"name": "device", "type": "string", "category": "tag"}, {"name": "n", "type": "int64"}]
    plant.apply("Stream", "readings", table="readings", partitions=4, columns=columns, watermark={"idleTimeout": "2s"})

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
        await_value(lambda: figures("rowsIn", "rowsOut", "lateRows", "failedRows"), [[5, 1, 1, 0], [5, 4, 0, 1]])
        assert "zero" in plant.status("pipeline/p")["outputs"][1]["lastError"]

        declare("sum(n)", paused=True)
        await_accepted()
        runnel("write", "readings", stdin="time,device,n\n121000,a,1\n")
        await_value(lambda: figures("lagRows"), [[1], [1]])

        declare("max(n)")
        assert "spec.rebuild" in plant.await_problem("pipeline/p", "Stalled", "IncompatibleChange")
        assert minutes() == [9]

        declare("max(n)", rebuild="2")
        await_accepted()
        await_value(minutes, [7, 1])
        await_value(lambda: figures("rowsIn", "lateRows", "lagRows"), [[6, 0, 0], [6, 0, 0]])
