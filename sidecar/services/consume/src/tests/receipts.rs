//! Encoding a receipt, and committing a part of one.

use runnel_proto::Reason;
use runnel_region::Commit;

use super::values::delivered;
use crate::receipt;

/// Positions 0 to 11, of which the topic filtered out five.
fn filtered() -> Commit {
    Commit {
        delivered: vec![1..4, 6..10],
        passed: vec![0..1, 4..6, 10..12],
        ..delivered(0..1, None)
    }
}

#[test]
fn a_receipt_decodes_to_its_commit_and_no_prefix_of_it_does() {
    let bytes = receipt::encode(&filtered()).unwrap();
    assert_eq!(receipt::decode(&bytes).unwrap(), filtered());
    for length in 0..bytes.len() {
        assert_eq!(receipt::decode(&bytes[..length]).unwrap_err().reason, Reason::Invalid);
    }
}

#[test]
fn the_first_rows_of_a_receipt_cover_all_before_the_next_delivered_row() {
    for (rows, end) in [(0, 1), (2, 3), (3, 6), (4, 7), (7, 12), (u64::MAX, 12)] {
        let part = receipt::first_rows(&filtered(), rows);
        assert!(itertools::sorted(part.runs().flatten()).eq(0..end), "{rows} rows gave {part:?}");
        assert_eq!(runnel_region::count_rows(&part.delivered), rows.min(7));
    }
}
