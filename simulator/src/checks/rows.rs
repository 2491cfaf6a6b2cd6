//! Every acknowledged row is stored once, in its device's order, and every later read sees it.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use itertools::Itertools;
use parking_lot::Mutex;

use crate::workload::schema::device_of;

/// What the writers have done. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct RowLedger(Arc<Mutex<Rows>>);

#[derive(Default)]
struct Rows {
    sent: BTreeSet<i64>,
    acknowledged: BTreeSet<i64>,
    /// Those that the cluster has acknowledged or shown, and must show from now on.
    promised: BTreeSet<i64>,
    /// A scan goes by partition, so after a raise only the table `latest` shows each device's order.
    is_raised: bool,
}

impl RowLedger {
    pub(crate) fn note_sent(&self, rows: Range<i64>) {
        self.0.lock().sent.extend(rows);
    }

    /// Rows that only a forwarder has are not `in_cluster` yet.
    pub(crate) fn note_acknowledged(&self, rows: Range<i64>, in_cluster: bool) {
        let mut ledger = self.0.lock();
        ledger.acknowledged.extend(rows.clone());
        ledger.promised.extend(rows.filter(|_| in_cluster));
    }

    pub(crate) fn note_raise(&self) {
        self.0.lock().is_raised = true;
    }

    pub(crate) fn acknowledged(&self) -> BTreeSet<i64> {
        self.0.lock().acknowledged.clone()
    }

    /// The rows that a read which begins now must see.
    pub(crate) fn promised(&self) -> BTreeSet<i64> {
        self.0.lock().promised.clone()
    }

    /// Checks a scan of the stream, which began when `promised` was taken.
    pub(crate) fn check_scan(&self, rows: &[i64], promised: &BTreeSet<i64>) {
        Self::check_whole("a scan", rows, promised);
        let twice = rows.iter().duplicates().collect_vec();
        assert!(twice.is_empty(), "these rows are stored twice: {twice:?}");
        let mut ledger = self.0.lock();
        let invented = rows.iter().filter(|n| !ledger.sent.contains(n)).collect_vec();
        assert!(invented.is_empty(), "nobody wrote these rows: {invented:?}");
        for of_device in rows.iter().into_group_map_by(|n| device_of(**n)).values() {
            assert!(
                ledger.is_raised || of_device.is_sorted(),
                "a device's rows are out of order: {of_device:?}"
            );
        }
        ledger.promised.extend(rows);
    }

    pub(crate) fn check_whole(what: &str, rows: &[i64], promised: &BTreeSet<i64>) {
        let rows = rows.iter().copied().collect();
        let missing = promised.difference(&rows).collect_vec();
        assert!(
            missing.is_empty(),
            "{what} lacks rows that were acknowledged or read before it: {missing:?}"
        );
    }
}
