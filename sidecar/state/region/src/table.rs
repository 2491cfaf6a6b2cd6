//! Reads a partition's table, and the state of its stage. Every read blocks.

use std::ops::{Bound, Range};

use bytes::Bytes;
use runnel_error::Result;
use runnel_language::{KeyRange, Record, written_nanos};
use runnel_model::{Invalid, PartitionId};
use runnel_storage::Records;
use serde::{Deserialize, Serialize};

use crate::{
    keys,
    page::{PAGE_BYTES, PAGE_RECORDS, RowShape},
    replica::RegionReplica,
};

/// One page of a table's rows, in key order.
#[derive(Default, Serialize, Deserialize)]
pub struct TablePage {
    pub records: Vec<Record>,
    /// The keys of the rows that were left out because they have expired.
    #[serde(skip)]
    pub expired: Vec<Bytes>,
    /// The requested keys that come after this page, if any.
    pub rest: Option<KeyRange>,
}

impl TablePage {
    /// The encoded rows, without their keys.
    pub fn values(&self) -> Vec<Bytes> {
        self.records.iter().map(|(_, value)| value.clone()).collect()
    }
}

/// A page of a table ends at whichever of these it reaches first.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PageLimits {
    pub rows: usize,
    pub bytes: usize,
}

impl PageLimits {
    /// The limits for each page, if a reader holds this many `pages` at once.
    pub fn of(shape: RowShape<'_>, pages: usize) -> Self {
        Self {
            rows: shape.rows_per_page().div_ceil(pages).min(PAGE_RECORDS),
            bytes: (PAGE_BYTES as usize).div_ceil(pages.div_ceil(8)),
        }
    }
}

/// A reader of one partition's table, or of its stage's state.
pub struct RecordRange {
    records: Records,
    partition: PartitionId,
    prefix: Vec<u8>,
    /// For a table with retention: rows that were last written before this time are left out.
    oldest_nanos: Option<i64>,
}

impl RegionReplica {
    /// The partition's table, without the rows that were last written before `oldest_nanos`.
    pub fn table(&self, partition: PartitionId, oldest_nanos: Option<i64>) -> RecordRange {
        RecordRange {
            records: self.records(),
            partition,
            prefix: keys::table_row(partition, &[]),
            oldest_nanos,
        }
    }

    /// The state of the aggregate or join that writes the partition.
    pub fn stage_state(&self, partition: PartitionId) -> RecordRange {
        RecordRange {
            records: self.records(),
            partition,
            prefix: keys::state(partition, &[]),
            oldest_nanos: None,
        }
    }
}

impl RecordRange {
    /// The value under `key`, unless it has expired.
    pub fn find(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.records.get(&[&self.prefix, key].concat())?.filter(|value| self.is_kept(value)))
    }

    /// The first page of the records among `keys`.
    pub fn page(&self, keys: &KeyRange, limits: PageLimits) -> Result<TablePage> {
        let mut page = TablePage::default();
        let mut bytes = 0;
        let (start, end) = match keys {
            KeyRange::Between(start, end) => (start, end.as_ref()),
            KeyRange::One(key) => {
                page.records.extend(self.find(key)?.map(|value| (key.clone(), value)));
                return Ok(page);
            }
        };
        for record in self.between(start, end) {
            let (key, value) = record?;
            bytes += key.len() + value.len();
            let is_last =
                bytes >= limits.bytes || page.records.len() + page.expired.len() + 1 >= limits.rows;
            page.rest = is_last.then(|| keys.after(&key)).flatten();
            if self.is_kept(&value) {
                page.records.push((key, value))
            } else {
                page.expired.push(key)
            }
            if is_last {
                break;
            }
        }
        Ok(page)
    }

    fn between(
        &self,
        start: &[u8],
        end: Option<&Bytes>,
    ) -> impl Iterator<Item = Result<Record>> + use<> {
        let bounds = (
            Bound::Included(start.to_vec()),
            end.map_or(Bound::Unbounded, |end| Bound::Excluded(end.to_vec())),
        );
        let records =
            end.is_none_or(|end| start < &end[..]).then(|| self.records.scan(&self.prefix, bounds));
        records.into_iter().flatten().map(|record| Ok(record?))
    }

    fn is_kept(&self, value: &[u8]) -> bool {
        self.oldest_nanos.is_none_or(|oldest| written_nanos(value) >= oldest)
    }
}

impl runnel_language::Records for RecordRange {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Invalid> {
        self.find(key).map_err(|error| Invalid(error.message))
    }

    fn scan(&self, keys: Range<Bytes>) -> Box<dyn Iterator<Item = Result<Record, Invalid>> + '_> {
        let records = self
            .between(&keys.start, Some(&keys.end))
            .map(|record| record.map_err(|error| Invalid(error.message)));
        Box::new(
            records.filter(|record| record.as_ref().map_or(true, |(_, value)| self.is_kept(value))),
        )
    }
}

impl runnel_language::Table for RecordRange {
    fn can_expire(&self) -> bool {
        self.oldest_nanos > Some(i64::MIN)
    }

    /// The row is read first. If it is deleted before that, the second read sees its key.
    fn may_have_expired(&self, key: &[u8]) -> Result<bool, Invalid> {
        let get = |key: Vec<u8>| self.records.get(&key).map_err(|error| Invalid(error.to_string()));
        Ok(get([&self.prefix, key].concat())?.is_some()
            || get(keys::greatest_expired(self.partition))?
                .is_some_and(|greatest| key <= &greatest[..]))
    }
}
