//! What the cluster last said of each stream, by which a forwarder refuses a bad batch itself.
//!
//! It learns nothing from the batches: a guess at a type could refuse rows that the cluster would take.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use runnel_client::{Description, Relay};
use runnel_model::{Incoming, InputSettings, Schema, StreamName, time::Precision};
use runnel_proto::Reason;
use runnel_storage::{Durability, Records, Space, Store};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::records::{PRECISION, SCHEMAS, SHELF, changes};
use crate::error::Result;

const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// How long a caller is kept waiting for the cluster's word.
const PATIENCE: Duration = Duration::from_secs(1);
const REFRESH_TIMEOUT: Duration = Duration::from_secs(30);
const STREAMS_IN_MEMORY: usize = 1_000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Known {
    pub(crate) schema: Schema,
    pub(crate) refuses_new_columns: bool,
    /// Format 1 lacks it.
    #[serde(default)]
    pub(crate) input: InputSettings,
}

/// None for a stream that does not exist or was never heard of, and an error for one that is forbidden.
type Verdict = Result<Option<Known>>;

pub(crate) struct Schemas {
    store: Store,
    records: Records,
    relay: Relay,
    precision: Mutex<Precision>,
    /// Each with when the cluster was last asked.
    recent: Mutex<HashMap<StreamName, (Verdict, Instant)>>,
    /// When the cluster kept a caller waiting in vain, if it has answered nothing since.
    silent_since: Mutex<Option<Instant>>,
}

impl Schemas {
    pub(super) fn open(store: Store, relay: Relay, precision: Precision) -> Result<Self> {
        let records = store.records(SHELF, Space::Log);
        let precision = Mutex::new(records.read(PRECISION)?.unwrap_or(precision));
        Ok(Self {
            store,
            records,
            relay,
            precision,
            recent: Mutex::default(),
            silent_since: Mutex::default(),
        })
    }

    pub(crate) fn precision(&self) -> Precision {
        *self.precision.lock()
    }

    /// Waits for the cluster only before it refuses, since the stream may have changed.
    pub(super) async fn check(
        self: &Arc<Self>,
        stream: &StreamName,
        rows: &Incoming,
    ) -> Result<()> {
        match self.judge(self.remembered(stream), rows) {
            Ok(()) => Ok(()),
            Err(_) => self.judge(self.latest(stream).await, rows),
        }
    }

    /// The cluster's word if it comes in a moment, and otherwise its last.
    pub(crate) async fn latest(self: &Arc<Self>, stream: &StreamName) -> Verdict {
        if self.silent_since.lock().is_none_or(|since| since.elapsed() >= REFRESH_INTERVAL) {
            let answered =
                timeout(PATIENCE, tokio::spawn(self.clone().refresh(stream.clone()))).await;
            *self.silent_since.lock() = answered.is_err().then(Instant::now);
        }
        self.remembered(stream)
    }

    fn judge(&self, verdict: Verdict, rows: &Incoming) -> Result<()> {
        let (mut schema, is_fixed) =
            verdict?.map(|it| (it.schema, it.refuses_new_columns)).unwrap_or_default();
        if is_fixed {
            rows.check_known(&schema)?;
        } else if let added = rows.new_columns(&schema)?
            && !added.is_empty()
        {
            schema = schema.extended(added)?;
        }
        Ok(rows.conform(&schema, self.precision(), 0).map(drop)?)
    }

    /// Has the cluster asked in the background if that is due.
    fn remembered(self: &Arc<Self>, stream: &StreamName) -> Verdict {
        let verdict = match self.recent.lock().get(stream) {
            Some((verdict, asked)) if asked.elapsed() < REFRESH_INTERVAL => return verdict.clone(),
            known => known.map(|(verdict, _)| verdict.clone()),
        };
        let verdict = match verdict {
            Some(verdict) => verdict,
            None => Ok(self.records.read(&key(stream))?.flatten()),
        };
        self.remember(stream, verdict.clone());
        tokio::spawn(self.clone().refresh(stream.clone()));
        verdict
    }

    fn remember(&self, stream: &StreamName, verdict: Verdict) {
        let mut recent = self.recent.lock();
        if recent.len() >= STREAMS_IN_MEMORY {
            recent.clear();
        }
        recent.insert(stream.clone(), (verdict, Instant::now()));
    }

    async fn refresh(self: Arc<Self>, stream: StreamName) -> Result<()> {
        let described =
            match timeout(REFRESH_TIMEOUT, self.relay.describe(&stream.to_string())).await {
                Ok(Ok(described)) => described,
                Ok(Err(refusal)) if refusal.reason() == Reason::PermissionDenied => {
                    self.remember(&stream, Err(refusal.into()));
                    return Ok(());
                }
                _ => return Ok(()),
            };
        *self.silent_since.lock() = None;
        let Description { columns, precision, refuses_new_columns, input, .. } = described;
        let known = (!columns.is_empty()).then(|| Known {
            schema: columns.into(),
            refuses_new_columns,
            input,
        });
        *self.precision.lock() = precision;
        self.remember(&stream, Ok(known.clone()));

        let stored = (
            self.records.read::<Option<Known>>(&key(&stream))?.flatten(),
            self.records.read(PRECISION)?,
        );
        if stored != (known.clone(), Some(precision)) {
            let mut changes = changes();
            changes.write(PRECISION, &precision)?;
            changes.write(key(&stream), &known)?;
            self.store.write(changes, Durability::Synced).await?;
        }
        Ok(())
    }
}

fn key(stream: &StreamName) -> Vec<u8> {
    [SCHEMAS, stream.to_string().as_bytes()].concat()
}
