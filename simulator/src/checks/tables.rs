//! Each table equals a plain model's answer.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::{
    checks::Verdict,
    workload::{
        client::Client,
        schema::{column, device_of},
    },
};

/// The count and the sum of each group of rows, sorted.
type Totals = Vec<(i64, i64)>;

/// Compares the tables that statements have defined with what `rows` should give.
pub(crate) async fn match_the_model(
    client: &Client,
    tables: &[&str],
    rows: &BTreeSet<i64>,
) -> Verdict {
    let all = || rows.iter().copied();
    let latest = all().into_grouping_map_by(|n| device_of(*n)).max().into_values();
    let in_windows = all().flat_map(|n| [n / 10 - 1, n / 10].map(|hop| ((n % 3, hop), n)));
    for (table, expected) in [
        ("by_digit", totals(all().map(|n| (n % 10, n)))),
        ("overall", totals(latest.map(|n| ((), n)))),
        ("paired", totals(all().map(|n| ((), n)))),
        ("windows", totals(in_windows)),
    ] {
        if tables.contains(&table) {
            compare(client, table, expected).await?;
        }
    }
    Ok(())
}

/// The same for the table of the Pipeline that is edited.
pub(crate) async fn edited_matches_the_model(
    client: &Client,
    rows: &BTreeSet<i64>,
    modulus: i64,
) -> Verdict {
    compare(client, "edited", totals(rows.iter().map(|n| (n % modulus, *n)))).await
}

fn totals<K: Eq + std::hash::Hash>(keyed_rows: impl Iterator<Item = (K, i64)>) -> Totals {
    let groups =
        keyed_rows.into_grouping_map().fold((0, 0), |(count, sum), _, n| (count + 1, sum + n));
    groups.into_values().sorted().collect()
}

async fn compare(client: &Client, table: &str, expected: Totals) -> Verdict {
    let batches = client.sql(&format!("(scan all from {table})")).await;
    let found: Totals =
        column(&batches, "c").into_iter().zip(column(&batches, "s")).sorted().collect();
    let only_in = |one: &Totals, other: &Totals| {
        one.iter().filter(|row| !other.contains(row)).copied().collect_vec()
    };
    match found == expected {
        true => Ok(()),
        false => Err(format!(
            "{table} has {:?} in place of {:?}",
            only_in(&found, &expected),
            only_in(&expected, &found)
        )),
    }
}
