import json
from contextlib import ExitStack

from harness.commands import await_value, running

ROWS_PER_WRITE = 50


def test_three_consumers_split_a_topic_and_outlive_one_that_is_killed(plant, tmp_path):
    plant.apply("Topic", "work", mode="live")
    # Longer than the test, so that only the consumer's death can free its messages.
    plant.apply("ConsumerGroup", "workers", topics=["work"], redeliverAfter="1h")
    plant.await_ready("consumergroup/workers")

    def subscription():
        return plant.status("consumergroup/workers")["subscriptions"][0]

    def printed(name):
        whole_lines = (tmp_path / name).read_text().split("\n")[:-1]
        return [json.loads(line)["n"] for line in whole_lines]

    with plant.forwarded() as runnel, ExitStack() as stack:

        def start(name, *flags):
            command = [*runnel.prefix, "consume", "--topic", "work", "--group", "workers", "--consumer", name, *flags]
            return stack.enter_context(running(*command, stdout=stack.enter_context((tmp_path / name).open("w"))))

        start("a")
        start("b")
        doomed = start("c", "--no-commit")
        await_value(lambda: subscription()["consumers"], ["a", "b", "c"])

        written = []

        def write_until_all_have_some():
            numbers = range(len(written), len(written) + ROWS_PER_WRITE)
            runnel("write", "jobs", stdin="n\n" + "".join(f"{n}\n" for n in numbers))
            written.extend(numbers)
            return all(printed(name) for name in "abc")

        await_value(write_until_all_have_some, True)
        await_value(lambda: sorted(printed("a") + printed("b") + printed("c")), written)
        await_value(lambda: subscription()["inFlightRows"], len(printed("c")))

        doomed.kill()
        await_value(lambda: sorted(printed("a") + printed("b")), written)
        expected = (["a", "b"], 0, len(printed("c")))
        await_value(
            lambda: tuple(subscription()[field] for field in ("consumers", "lagRows", "redeliveredRows")), expected
        )

        second = runnel("consume", "--topic", "work", "--group", "auditors", "--idle", "1s")
        assert [row["n"] for row in second] == written


def test_a_filtered_message_that_passes_max_deliveries_shows_in_the_status_and_an_event(plant):
    plant.apply("Topic", "work", mode="live", filter="n > 1")
    plant.apply("ConsumerGroup", "workers", topics=["work"], redeliverAfter="100ms", maxDeliveries=2)
    plant.await_ready("consumergroup/workers")

    def figures():
        [subscription] = plant.status("consumergroup/workers")["subscriptions"]
        return subscription["rejectedRows"], subscription["lagRows"]

    with plant.forwarded() as runnel:
        runnel("write", "jobs", stdin="n\n1\n2\n")
        rows = runnel("consume", "--topic=work", "--group=workers", "--no-commit", "--delivery-count", "--idle=5s")
    assert [(row["n"], row["_delivery_count"]) for row in rows] == [(2, 1), (2, 2)]
    await_value(figures, (1, 0))
    await_value(lambda: "RowsDropped" in plant.reasons_of_events("workers"), True)
