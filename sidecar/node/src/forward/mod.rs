//! A forwarder: a log beside an application, whose writes it takes while their cluster is away.
//!
//! ```text
//! write ──► intake ──► buffer: waiting ──► sender ──► cluster
//!             │                   ▲           │ refused
//!          schemas         resend └─ set aside ◄┘
//! ```
//!
//! Both hops are exactly once in the same way: a batch has a writer and a sequence, and is sent
//! until it is answered. To the cluster, the data folder is one writer for its whole life.

mod buffer;
mod intake;
mod records;
mod schemas;
mod sender;
mod set_aside;
mod upkeep;

use std::{ops::Deref, path::PathBuf, sync::Arc, time::Duration};

use buffer::Buffer;
use parking_lot::Mutex;
use runnel_client::{ConnectOptions, Relay};
use runnel_model::time::Precision;
use runnel_proto::BufferFigures;
use runnel_storage::{Folder, Options, Store};
use schemas::Schemas;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use crate::{
    Error, Security,
    access::Door,
    cluster::ForwarderIdentity,
    error::{Result, error},
    write::WriteBudget,
};

const DRAIN_REPORT_INTERVAL: Duration = Duration::from_secs(2);

pub struct ForwardSettings {
    pub data: PathBuf,
    pub cluster: ConnectOptions,
    /// For the batches that are waiting and those that are set aside, together.
    pub buffer_bytes: u64,
    /// Stands until the cluster has told its own.
    pub precision: Precision,
    /// How long it goes on sending once it is told to stop.
    pub drain_timeout: Duration,
    pub security: Security,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Forwarder(Arc<Parts>);

pub struct Parts {
    pub(crate) buffer: Arc<Buffer>,
    pub(crate) schemas: Arc<Schemas>,
    pub(crate) relay: Relay,
    pub(crate) store: Store,
    writer: Uuid,
    write_budget: WriteBudget,
    /// Why the last attempt to send failed, until one succeeds.
    problem: Mutex<Option<String>>,
    settings: ForwardSettings,
}

impl Deref for Forwarder {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Forwarder {
    /// Needs no answer from the cluster.
    pub fn open(settings: ForwardSettings) -> Result<Self> {
        let relay = Relay::new(settings.cluster.clone())?;
        let folder = Folder::open(&settings.data)?;
        let ForwarderIdentity { writer } = ForwarderIdentity::read(&folder)?;
        // Small, since there is one of these in every pod.
        let options = Options {
            memtable_bytes: 4 << 20,
            cache_bytes: 1 << 20,
            generation_bytes: 16 << 20,
            reserve_bytes: 32 << 20,
            ..Options::default()
        };
        let store = Store::open(folder, options)?;
        Ok(Self(Arc::new(Parts {
            buffer: Buffer::open(store.clone(), settings.buffer_bytes)?.into(),
            schemas: Schemas::open(store.clone(), relay.clone(), settings.precision)?.into(),
            relay,
            store,
            writer,
            write_budget: WriteBudget::default(),
            problem: Mutex::default(),
            settings,
        })))
    }

    pub(crate) fn door(&self) -> Door {
        let user = self.settings.cluster.login.as_ref().map(|login| login.user.clone());
        Door::Forwarder { security: self.settings.security.clone(), user }
    }

    pub(crate) fn figures(&self) -> Result<BufferFigures> {
        Ok(BufferFigures { problem: self.problem.lock().clone(), ..self.buffer.figures()? })
    }

    /// Forwards until `stop` has ended and the buffer is drained. Fails if the disk does.
    pub(crate) async fn run(&self, stop: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            failure = self.send_all() => failure,
            failure = self.buffer.clone().run_upkeep() => failure,
            outcome = async { stop.await; self.drain().await } => outcome,
        }
    }

    async fn drain(&self) -> Result<()> {
        self.buffer.close();
        let (deadline, data) = (Instant::now() + self.settings.drain_timeout, &self.settings.data);
        // Told as it goes, since SIGKILL may come before the deadline.
        let mut figures = self.figures()?;
        loop {
            let [waiting, set_aside] =
                [figures.waiting, figures.set_aside].map(|it| it.unwrap_or_default().rows);
            if waiting + set_aside > 0 {
                tracing::warn!(
                    waiting,
                    set_aside,
                    ?data,
                    "stopping, with rows that are only in the data folder"
                );
            }
            let next = deadline.min(Instant::now() + DRAIN_REPORT_INTERVAL);
            let is_drained = timeout_at(next, self.buffer.until_drained()).await.is_ok();
            figures = self.figures()?;
            if is_drained || next == deadline {
                break;
            }
        }
        match figures.waiting.filter(|it| it.batches > 0) {
            None => Ok(()),
            Some(waiting) => Err(error!(
                Unavailable,
                "{} rows have not been forwarded, and are only in {data:?}: {}",
                waiting.rows,
                figures.problem.as_deref().unwrap_or("the time to drain ran out")
            )),
        }
    }
}

impl From<runnel_client::Error> for Error {
    fn from(cause: runnel_client::Error) -> Self {
        Self { reason: cause.reason(), message: cause.to_string() }
    }
}
