//! Writes that race a change of `n` from `int64` to `double`.

use arrow::array::record_batch;
use runnel_error::{Reason, Result};
use runnel_model::Id;

use super::{Node, declare};

/// The least integer that a double lacks.
const UNFIT: i64 = (1 << 53) + 1;

impl Node {
    async fn write_number(&self, n: i64) -> Result<()> {
        self.write(record_batch!(("n", Int64, [n]), ("id", Int64, [UNFIT])).unwrap()).await
    }

    async fn check_values(&self) -> Result<Vec<Id>> {
        let partitions = &self.ingest.partitions;
        partitions.check_type_changes(|draft| declare(draft, 1, "double")).await.unwrap()
    }

    async fn change_type(&self, passed: &[Id]) -> Result<()> {
        let change = self.ingest.catalog.transact(|draft| {
            declare(draft, 1, "double")?;
            draft.require_type_checks(passed)
        });
        change.await
    }
}

#[tokio::test]
async fn values_that_fit_hold_up_no_change_whatever_other_columns_have() {
    let node = Node::with_stream(1).await;
    let passed = node.check_values().await.unwrap();
    node.write_number(1 << 60).await.unwrap();
    node.change_type(&passed).await.unwrap();
    assert_eq!(node.stream().type_check, None);
}

#[tokio::test]
async fn a_value_that_would_be_rounded_and_comes_after_the_check_stops_the_change() {
    let node = Node::with_stream(1).await;
    let passed = node.check_values().await.unwrap();
    node.write_number(UNFIT).await.unwrap();

    assert_eq!(node.change_type(&passed).await.unwrap_err().reason, Reason::Unavailable);
    assert_eq!(node.check_values().await.unwrap_err().reason, Reason::IncompatibleChange);
    assert_eq!(node.stored_numbers().await, [UNFIT]);
}

#[tokio::test]
async fn a_write_that_the_change_overtakes_is_stored_only_if_nothing_can_be_rounded() {
    for (n, refusal, stored) in [(7, None, 1), (UNFIT, Some(Reason::Unavailable), 0)] {
        let node = Node::with_stream(1).await;
        let region = node.ingest.catalog.local().region_of(&node.stream(), 0);
        let whole_budget = node.ingest.budgets.take(region, 1 << 30).await.unwrap();
        let mut write = Box::pin(node.write(record_batch!(("n", Int64, [n])).unwrap()));
        // It reserves memory once it has read the catalog, and then waits for the budget.
        while node.ingest.env.memory().reserved_bytes() == 0 {
            assert!(futures::poll!(&mut write).is_pending());
            tokio::task::yield_now().await;
        }

        node.change_type(&node.check_values().await.unwrap()).await.unwrap();
        drop(whole_budget);
        assert_eq!(write.await.err().map(|error| error.reason), refusal);
        assert_eq!(node.stored().await.len(), stored);
    }
}
