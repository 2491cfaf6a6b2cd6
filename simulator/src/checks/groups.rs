//! A group gets every row or a counted gap, and a commit is never undone.

use std::{collections::BTreeSet, sync::Arc};

use itertools::Itertools;
use parking_lot::Mutex;

use crate::{
    checks::Verdict,
    workload::{client::Client, schema::column},
};

/// What one group's consumers have done. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct GroupLedger(Arc<Mutex<Progress>>);

#[derive(Default)]
struct Progress {
    committed: BTreeSet<i64>,
    /// The rows in the gaps that it has committed.
    lost_rows: u64,
    has_sought: bool,
}

impl GroupLedger {
    pub(crate) fn committed(&self) -> BTreeSet<i64> {
        self.0.lock().committed.clone()
    }

    pub(crate) fn note_committed(&self, rows: &[i64], lost_rows: u64) {
        let mut progress = self.0.lock();
        progress.committed.extend(rows);
        progress.lost_rows += lost_rows;
    }

    pub(crate) fn note_seek_to_start(&self) {
        *self.0.lock() = Progress { has_sought: true, ..Progress::default() };
    }

    /// Checks the rows of a poll, which began when `committed` was taken.
    pub(crate) fn check_delivery(rows: &[i64], committed: &BTreeSet<i64>) {
        let undone = rows.iter().filter(|n| committed.contains(n)).collect_vec();
        assert!(undone.is_empty(), "these rows came again after their commit: {undone:?}");
    }

    /// The group has had all of `rows` or a gap for them, and the cluster's figures say the same.
    pub(crate) async fn has_everything(
        &self,
        client: &Client,
        topic: &str,
        rows: &BTreeSet<i64>,
    ) -> Verdict {
        let shown = client.sql(&format!("SHOW SUBSCRIPTIONS DETAILS ON {topic}")).await;
        let figures =
            ["LagRows", "CommittedRows", "LostRows"].map(|name| column(&shown, name)[0] as u64);
        let Progress { committed, lost_rows, has_sought } = &*self.0.lock();
        let missing = rows.difference(committed).collect_vec();
        if missing.len() as u64 != *lost_rows {
            return Err(format!(
                "the group on {topic} has had gaps of {lost_rows} rows, and lacks {missing:?}"
            ));
        }
        let expected =
            [0, if *has_sought { figures[1] } else { committed.len() as u64 }, *lost_rows];
        match figures == expected {
            true => Ok(()),
            false => Err(format!(
                "the lag, commits and losses on {topic} are {figures:?}, and not {expected:?}"
            )),
        }
    }
}
