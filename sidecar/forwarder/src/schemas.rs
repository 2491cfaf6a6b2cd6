//! Caches what the cluster last reported of each stream, so that the forwarder can refuse a bad
//! batch itself, even during an outage.
//!
//! Nothing is learned from the batches: a guessed type could refuse rows that the cluster would
//! take.

use std::{collections::HashMap, sync::Arc, time::Duration};

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use runnel_client::Description;
use runnel_env::Instant;
use runnel_error::{Result, blocking};
use runnel_model::{
    Incoming, InputSettings, Schema, StreamName,
    bad_rows::{self, MarkedBatch},
    time::Precision,
};
use runnel_proto::Reason;
use runnel_storage::{Durability, Records, Space, Store};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::{
    records::{NAMESPACE, PRECISION, SCHEMAS, changes},
    upstream::Upstream,
};

const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// How long a caller waits for the cluster before the cached schema is used.
const CALLER_TIMEOUT: Duration = Duration::from_secs(1);
const REFRESH_TIMEOUT: Duration = Duration::from_secs(30);
/// The size at which the cache in memory is emptied. The store keeps every schema.
const MAX_CACHED_STREAMS: usize = 1_000;

/// What the cluster last reported of a stream.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct KnownStream {
    pub schema: Schema,
    pub refuses_new_columns: bool,
    pub input: InputSettings,
}

/// `None` for a stream that does not exist or is not known yet, and an error for one that the
/// forwarder's user may not use.
type Cached = Result<Option<KnownStream>>;

pub(crate) struct Schemas {
    store: Store,
    records: Records,
    upstream: Arc<dyn Upstream>,
    precision: Mutex<Precision>,
    /// Each stream's entry, with the time at which it was last refreshed or a refresh was started.
    recent: Mutex<HashMap<StreamName, (Cached, Instant)>>,
    /// When a caller last timed out on the cluster, if the cluster has not responded since. Other
    /// callers do not wait for a while after that.
    silent_since: Mutex<Option<Instant>>,
}

impl Schemas {
    /// `precision` applies until the cluster has reported its own. Blocks.
    pub(crate) fn open(
        store: Store,
        upstream: Arc<dyn Upstream>,
        precision: Precision,
    ) -> Result<Self> {
        let records = store.records(NAMESPACE, Space::Log);
        let precision = Mutex::new(records.read(PRECISION)?.unwrap_or(precision));
        Ok(Self {
            store,
            records,
            upstream,
            precision,
            recent: Mutex::default(),
            silent_since: Mutex::default(),
        })
    }

    pub(crate) fn precision(&self) -> Precision {
        *self.precision.lock()
    }

    /// Marks the rows that do not fit the stream if they are to be set aside, and otherwise fails on
    /// them. It calls the cluster only before it does either, since the stream may have changed.
    pub(crate) async fn check(
        self: &Arc<Self>,
        stream: &StreamName,
        batch: &RecordBatch,
    ) -> Result<MarkedBatch> {
        let mut marked = MarkedBatch::read(batch.clone())?;
        if self.cached(stream).await.and_then(|known| self.check_against(known, &marked)).is_ok() {
            return Ok(marked);
        }
        let known = self.latest(stream).await?;
        if bad_rows::sets_aside(batch, known.as_ref().and_then(|known| known.input.bad_rows))? {
            let schema = known.as_ref().map(|known| known.schema.clone()).unwrap_or_default();
            marked.mark_unfit(&schema, self.precision())?;
        }
        self.check_against(known, &marked).map(|()| marked)
    }

    /// The stream as the cluster reports it now if the cluster responds quickly, and otherwise as
    /// it last did.
    pub(crate) async fn latest(self: &Arc<Self>, stream: &StreamName) -> Cached {
        if self
            .silent_since
            .lock()
            .is_none_or(|since| self.store.env().elapsed(since) >= REFRESH_INTERVAL)
        {
            let refreshed =
                timeout(CALLER_TIMEOUT, tokio::spawn(self.clone().refresh(stream.clone()))).await;
            *self.silent_since.lock() = refreshed.is_err().then(|| self.store.env().now());
        }
        self.cached(stream).await
    }

    fn check_against(&self, known: Option<KnownStream>, marked: &MarkedBatch) -> Result<()> {
        let rows = Incoming::new(&marked.good_rows()?)?;
        let (mut schema, is_fixed) =
            known.map(|known| (known.schema, known.refuses_new_columns)).unwrap_or_default();
        if is_fixed {
            rows.check_known(&schema)?;
        } else if let added = rows.new_columns(&schema)?
            && !added.is_empty()
        {
            schema = schema.extended(added)?;
        }
        Ok(rows.conform(&schema, self.precision(), 0).map(drop)?)
    }

    /// The stream's entry from memory, or else from the store. If the entry is old, this starts a
    /// refresh in the background.
    pub(crate) async fn cached(self: &Arc<Self>, stream: &StreamName) -> Cached {
        let mut found = self.recent.lock().get(stream).cloned();
        let mut stored = None;
        if found.is_none() {
            let records = self.records.clone();
            let key = key(stream);
            stored = blocking(self.store.env(), move || Ok(records.read(&key)?.flatten())).await?;
            // A refresh may have ended during the read, and its entry is the newer one.
            found = self.recent.lock().get(stream).cloned();
        }
        let cached = match found {
            Some((cached, refreshed)) if self.store.env().elapsed(refreshed) < REFRESH_INTERVAL => {
                return cached;
            }
            Some((cached, _)) => cached,
            None => Ok(stored),
        };
        self.cache(stream, cached.clone());
        tokio::spawn(self.clone().refresh(stream.clone()));
        cached
    }

    fn cache(&self, stream: &StreamName, cached: Cached) {
        let mut recent = self.recent.lock();
        if recent.len() >= MAX_CACHED_STREAMS {
            recent.clear();
        }
        recent.insert(stream.clone(), (cached, self.store.env().now()));
    }

    /// Fetches the stream's description from the cluster, and stores it if it has changed.
    #[tracing::instrument(level = "debug", skip_all, fields(%stream))]
    async fn refresh(self: Arc<Self>, stream: StreamName) -> Result<()> {
        let described =
            match timeout(REFRESH_TIMEOUT, self.upstream.describe(&stream.to_string())).await {
                Ok(Ok(described)) => described,
                Ok(Err(refusal)) if refusal.reason == Reason::PermissionDenied => {
                    self.cache(&stream, Err(refusal));
                    return Ok(());
                }
                _ => return Ok(()),
            };
        *self.silent_since.lock() = None;
        let Description { columns, precision, refuses_new_columns, input, .. } = described;
        let known = (!columns.is_empty()).then(|| KnownStream {
            schema: columns.into(),
            refuses_new_columns,
            input,
        });
        *self.precision.lock() = precision;
        self.cache(&stream, Ok(known.clone()));

        let records = self.records.clone();
        let stream_key = key(&stream);
        let read = move || {
            let known = records.read::<Option<KnownStream>>(&stream_key)?.flatten();
            Ok((known, records.read(PRECISION)?))
        };
        let stored = blocking(self.store.env(), read).await?;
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
