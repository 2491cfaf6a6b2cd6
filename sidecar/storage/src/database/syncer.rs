//! Syncs the journal on a thread of its own, so that the writer can go on meanwhile.

use std::{
    iter,
    sync::{Arc, mpsc::Receiver},
};

use parking_lot::Mutex;
use prometheus::Histogram;
use runnel_env::Env;

use crate::{
    database::{commit_counter::CommitCounter, journal::Journal},
    engine::Callback,
    error::{Error, Result},
    options::Disk,
};

/// Writes that are in the journal, and wait for a sync.
pub(crate) struct GroupCommit {
    pub(crate) number: u64,
    pub(crate) callbacks: Vec<Callback>,
}

pub(crate) struct Syncer {
    pub(crate) journal: Journal,
    pub(crate) commit_counter: CommitCounter,
    /// Linux reports a failed write-back only once, so a later sync could seem to succeed.
    pub(crate) failure: Option<Error>,
    pub(crate) sync_seconds: Histogram,
    pub(crate) disk: Option<Arc<dyn Disk>>,
    pub(crate) env: Env,
}

impl Syncer {
    /// Syncs once for all the group commits that are waiting, and acknowledges their writes in
    /// order. If the sync fails, `fail` gets their callbacks instead.
    pub(crate) fn run(
        syncer: &Mutex<Self>,
        commits: &Receiver<GroupCommit>,
        fail: impl Fn(Error, Vec<Callback>),
    ) {
        while let Ok(first) = commits.recv() {
            let mut last = 0;
            let mut awaiting = Vec::new();
            for GroupCommit { number, callbacks } in iter::once(first).chain(commits.try_iter()) {
                last = number;
                awaiting.extend(callbacks);
            }
            let synced = syncer.lock().sync_through(last);
            match synced {
                Ok(()) => awaiting.into_iter().for_each(|done| done(Ok(()))),
                Err(error) => fail(error, awaiting),
            }
        }
    }

    /// Makes the group commit with this number durable, and all earlier ones.
    #[tracing::instrument(name = "sync", level = "debug", skip(self))]
    pub(crate) fn sync_through(&mut self, number: u64) -> Result<()> {
        if self.failure.is_none() && number > self.commit_counter.commits() {
            self.failure = self.sync(number).err();
        }
        match &self.failure {
            None => Ok(()),
            Some(Error::Poisoned) => Err(Error::Poisoned),
            Some(Error::Disk(cause)) => Err(Error::Disk(cause.clone())),
            Some(other) => Err(Error::Disk(other.to_string())),
        }
    }

    fn sync(&mut self, number: u64) -> Result<()> {
        let started = self.env.now();
        let synced = self.journal.sync();
        self.sync_seconds.observe(self.env.elapsed(started).as_secs_f64());
        synced?;
        self.disk.iter().try_for_each(|disk| disk.synced())?;
        Ok(self.commit_counter.advance_to(number)?)
    }
}
