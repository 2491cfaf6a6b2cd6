//! Each table equals a plain model's answer.

use std::collections::BTreeSet;

use itertools::{Itertools, izip};

use crate::{
    checks::Verdict,
    workload::{
        client::Client,
        schema::{column, device_of},
    },
};

/// The key, the count and the sum of each group of rows, sorted. A table of one row has the key 0.
type Totals = Vec<(i64, i64, i64)>;

/// Compares the tables that statements have defined with what `rows` should give.
pub(crate) async fn match_the_model(
    client: &Client,
    tables: &[&str],
    rows: &BTreeSet<i64>,
) -> Verdict {
    let all = || rows.iter().copied();
    let latest = all().into_grouping_map_by(|n| device_of(*n)).max().into_values();
    let by_hop = all().flat_map(|n| [(n / 10 - 1, n), (n / 10, n)]).into_group_map();
    let windows = by_hop.into_values().flat_map(|rows| totals(rows, 3)).sorted().collect();
    for (table, key, expected) in [
        ("by_digit", Some("k"), totals(all(), 10)),
        ("overall", None, totals(latest, 1)),
        ("paired", None, totals(all(), 1)),
        ("windows", Some("k"), windows),
    ] {
        if tables.contains(&table) {
            compare(client, table, key, expected).await?;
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
    let key = format!("k{modulus}");
    compare(client, "edited", Some(&key), totals(rows.iter().copied(), modulus)).await
}

/// Groups the rows by `n % modulus`.
fn totals(rows: impl IntoIterator<Item = i64>, modulus: i64) -> Totals {
    let groups = rows.into_iter().into_group_map_by(|n| n % modulus).into_iter();
    groups.map(|(key, rows)| (key, rows.len() as i64, rows.iter().sum())).sorted().collect()
}

async fn compare(client: &Client, table: &str, key: Option<&str>, expected: Totals) -> Verdict {
    let batches = client.sql(&format!("(scan all from {table})")).await;
    let counts = column(&batches, "c");
    let keys = key.map_or_else(|| vec![0; counts.len()], |key| column(&batches, key));
    let found: Totals = izip!(keys, counts, column(&batches, "s")).sorted().collect();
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
