//! The space of rows that are deleted, expired or read comes back.

use std::collections::BTreeSet;

use bytes::Bytes;
use runnel_catalog::Catalog;
use runnel_storage::RetentionClass;

use crate::{checks::Verdict, disk::Volume, workload::schema::BRIEF_BYTES};

/// A stream's limit counts rows, and the disk also holds each batch's header.
const STORED_PER_KEPT_BYTE: usize = 4;

/// Call it once every reader has finished.
pub(crate) fn has_come_back(host: usize, volume: &Volume, catalog: &Catalog) -> Verdict {
    // A batch that was sent again is stored again, and keeps its space as long as those around it.
    let mut distinct_expiring = BTreeSet::new();
    let topology = &catalog.topology;
    let placed = topology.placements.keys().flat_map(|group| topology.replicas(*group));
    let placed: BTreeSet<_> = placed.map(|replica| replica.id.namespace()).collect();
    if let Some(namespace) = volume.replicas_with_records().difference(&placed).next() {
        return Err(format!("host {host} keeps records of {namespace:?}, which it has given up"));
    }
    for (namespace, key, rows) in volume.payloads() {
        match key.class {
            _ if !placed.contains(&namespace) => {
                return Err(format!("host {host} keeps {key:?} of a replica that it has given up"));
            }
            _ if catalog.streams.get(key.partition.stream).is_none() => {
                return Err(format!("host {host} keeps {key:?} of a deleted stream"));
            }
            RetentionClass::Transient => {
                return Err(format!("host {host} keeps {key:?}, which has been read"));
            }
            RetentionClass::Expiring | RetentionClass::ExpiringBlocks => {
                distinct_expiring.insert(rows);
            }
            RetentionClass::Lasting | RetentionClass::LastingBlocks => {}
        }
    }
    let expiring_bytes: usize = distinct_expiring.iter().map(Bytes::len).sum();
    match expiring_bytes <= BRIEF_BYTES as usize * STORED_PER_KEPT_BYTE {
        true => Ok(()),
        false => Err(format!("host {host} keeps {expiring_bytes} bytes of a stream that expires")),
    }
}
