//! Keeps a connector running: joins its group, reports for it, and starts it over after any failure.

use std::time::Duration;

use anyhow::Result;
use runnel_client::{Client, ConnectOptions, Consumer, ConsumerOptions, Error, Format, Reason};
use runnel_crds::REVISION_ANNOTATION;
use runnel_proto::ConnectorReport;
use tokio::signal::unix::{SignalKind, signal};

use crate::{backoff::Backoff, job::Job, kinds::Runnable, manifest::Manifest, status::Status};

/// Large polls make large transactions, which a database takes much faster.
const POLL_BYTES: u32 = 8 << 20;

pub(crate) struct Runtime {
    pub(crate) options: ConnectOptions,
    pub(crate) replica: Option<String>,
    pub(crate) manifest: Manifest,
}

impl Runtime {
    /// Runs the connector until the process is told to stop.
    #[tracing::instrument(name = "connector", skip_all, fields(name = %connector.owner()))]
    pub(crate) async fn run(&self, connector: &impl Runnable) -> Result<()> {
        let workload = connector.workload();
        if workload.replicas == 0 {
            tracing::info!("it is paused");
            return stop_signal().await;
        }
        let (system, subject) = connector.ends();
        let mut annotations = connector.meta().annotations.clone().unwrap_or_default();
        let status = Status::new(ConnectorReport {
            name: connector.owner().to_string(),
            system: system.into(),
            subject: subject.into(),
            revision: annotations.remove(REVISION_ANNOTATION).unwrap_or_default(),
            ..ConnectorReport::default()
        });
        let job = Job::new(connector.owner(), status, &self.manifest, workload.secret_name);
        let mut member = None;
        let stopped = tokio::select! {
            () = self.keep_running(connector, &job, &mut member) => Ok(()),
            stopped = stop_signal() => stopped,
        };
        // Every step is safe to interrupt. Leaving only spares the next replica a wait.
        if let Some(consumer) = member {
            let _ = consumer.release_and_close().await;
        }
        stopped
    }

    async fn keep_running(
        &self,
        connector: &impl Runnable,
        job: &Job<'_>,
        member: &mut Option<Consumer>,
    ) {
        // It joins without its topic, so that it can report that there is no such topic.
        let mut options = ConsumerOptions::new(connector.group().name, Vec::<String>::new());
        options.name = self.replica.clone().unwrap_or(options.name);
        options.is_connector = true;
        options.format = Some(Format::Records);
        options.max_poll_bytes = POLL_BYTES;
        let mut backoff = Backoff::default();
        loop {
            // Joining again under the same name frees the rows that the last attempt held.
            let (client, consumer) = match self.join(options.clone()).await {
                Ok((client, consumer)) => (client, member.insert(consumer)),
                Err(error) => {
                    job.hold_back(&error);
                    backoff.pause(Duration::ZERO).await;
                    continue;
                }
            };
            let reporting = job.status.keep_reporting(consumer.reporter());
            let attempt = async {
                let outcome = connector.attempt(job, &client, consumer).await;
                if job.status.is_running() {
                    backoff = Backoff::default();
                }
                // A stale commit only means that the group was reset.
                let is_fault = |error: &anyhow::Error| {
                    error.downcast_ref().map(Error::reason) != Some(Reason::Stale)
                };
                outcome.err().filter(is_fault).inspect(|error| job.hold_back(error));
                backoff.pause(Duration::ZERO).await;
            };
            tokio::select! {
                () = attempt => {}
                () = reporting => {}
            }
        }
    }

    async fn join(&self, options: ConsumerOptions) -> Result<(Client, Consumer)> {
        let client = Client::connect_with(self.options.clone()).await?;
        let consumer = client.consumer(options).await?;
        Ok((client, consumer))
    }
}

async fn stop_signal() -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}
