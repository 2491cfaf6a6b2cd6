//! Cursors: durable numbers, in which a Source records what it is about to write.
//!
//! They are kept in the database's `_rejected`, which exists before the stream's first row and is
//! never deleted.

use runnel_catalog::Caller;
use runnel_consensus::Outcome;
use runnel_error::{Result, error};
use runnel_model::{PartitionId, Privilege, StreamName};
use runnel_region::Command;
use runnel_write::writer_named;

use crate::service::Ingest;

impl Ingest {
    /// Sets the stream's cursor `name` to `value` if it is at `expected`, and returns its value then.
    pub async fn swap_cursor(
        &self,
        caller: &Caller,
        stream: &StreamName,
        name: &str,
        expected: u64,
        value: u64,
    ) -> Result<u64> {
        let catalog = self.catalog.current().await?;
        stream.check_not_reserved()?;
        self.authorizer.rights(caller, &catalog)?.require(Privilege::Insert, stream)?;
        let rejected = self.rejected_stream(&catalog, stream).await?;
        let id = writer_named(&[b"cursor", stream.to_string().as_bytes(), name.as_bytes()]);
        let region = id.as_fields().0 as usize % self.regions.count();
        let partition = PartitionId::new(rejected.id, region as u16);
        let swap = Command::SwapCursor { partition, id, expected, value };
        match self.regions.submit(region, swap)?.await? {
            Outcome::StoredAt(value) => Ok(value),
            other => Err(error!(Internal, "a cursor's swap ended as {other:?}")),
        }
    }
}
