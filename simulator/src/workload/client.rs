//! Calls a node's services as a gateway would, and retries as the Rust client does.

use std::{ops::Range, sync::Arc, time::Duration};

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use parking_lot::Mutex;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use runnel_catalog::{Caller, Owner};
use runnel_error::{Reason, Result};
use runnel_gateway_grpc::Services;
use runnel_node::Node;
use runnel_proto::{Problem, declare_request::Declaration};
use runnel_query::Script;
use runnel_write::{Destination, Session, Write};
use tokio::time::sleep;
use uuid::Uuid;

use crate::{
    history,
    network::{CLIENTS, Network, Server},
};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) network: Network,
    /// The hosts of its cluster.
    nodes: Range<usize>,
    random: Arc<Mutex<SmallRng>>,
}

impl Client {
    pub(crate) fn new(network: Network, nodes: Range<usize>, seed: u64) -> Self {
        Self { network, nodes, random: Arc::new(Mutex::new(SmallRng::seed_from_u64(seed))) }
    }

    pub(crate) fn pick(&self, range: Range<u64>) -> u64 {
        self.random.lock().random_range(range)
    }

    pub(crate) fn new_id(&self) -> Uuid {
        Uuid::from_u128(self.random.lock().random())
    }

    /// Waits for up to `longest`.
    pub(crate) async fn idle(&self, longest: Duration) {
        sleep(Duration::from_millis(self.pick(0..longest.as_millis() as u64))).await;
    }

    /// Calls one node, once.
    pub(crate) async fn call_node<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        &self,
        host: usize,
        work: impl FnOnce(Node) -> F + Send + 'static,
    ) -> Result<T> {
        let outcome =
            self.network.call(CLIENTS, host, |server: Server| work(server.into_node())).await?;
        history::record(outcome.as_ref().map_or_else(|error| error.message.as_bytes(), |_| b"ok"));
        outcome
    }

    /// Calls any node, once. The first nodes are the likeliest, since the last are often not running.
    pub(crate) async fn call_once<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        &self,
        work: impl FnOnce(Services) -> F + Send + 'static,
    ) -> Result<T> {
        let host = self.nodes.start + self.pick(0..8) as usize % self.nodes.len();
        self.call_node(host, async |node| work(node.api().services.get()?).await).await
    }

    /// Calls nodes until one gives an answer that would not change if it were asked again.
    pub(crate) async fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        &self,
        work: impl FnOnce(Services) -> F + Clone + Send + 'static,
    ) -> Result<T> {
        self.call_with(move || work.clone()).await
    }

    /// Like [`Self::call`], with work that is made anew for each attempt.
    pub(crate) async fn call_with<T, F, W>(&self, mut next_work: impl FnMut() -> W) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
        W: FnOnce(Services) -> F + Send + 'static,
    {
        loop {
            match self.call_once(next_work()).await {
                Err(error) if may_pass(error.reason) => tracing::trace!(%error, "retrying"),
                outcome => return outcome,
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    pub(crate) async fn try_sql(&self, statements: &str) -> Result<Vec<RecordBatch>> {
        let statements = statements.to_owned();
        let request_id = Some(self.new_id());
        let execute = move |services: Services| async move {
            let mut script = Script::parse(statements, String::new())?;
            script.request_id = request_id;
            services
                .queries
                .execute_all(Caller::trusted(), script)
                .map_ok(|(_, rows)| rows)
                .try_collect()
                .await
        };
        self.call(execute).await
    }

    pub(crate) async fn sql(&self, statements: &str) -> Vec<RecordBatch> {
        self.try_sql(statements)
            .await
            .unwrap_or_else(|error| panic!("{statements} has failed: {error}"))
    }

    /// Returns the problem in the resource's status.
    pub(crate) async fn declare(
        &self,
        kind: &str,
        name: &str,
        declaration: Declaration,
    ) -> Option<Problem> {
        let [kind, namespace, name] = [kind, "default", name].map(|label| label.parse().unwrap());
        let owner = Owner { kind, namespace, name };
        let declare = move |services: Services| async move {
            services.resources.declare(&owner, &declaration, None).await
        };
        self.call(declare).await.unwrap().problem
    }
}

/// Whether an application should try again after this.
pub(crate) fn may_pass(reason: Reason) -> bool {
    matches!(reason, Reason::Unavailable | Reason::DiskFull)
}

/// Sends batches in one call, `gap` apart, without waiting for their acknowledgements in between.
/// Returns how many were acknowledged, and why the next was not.
pub(crate) async fn write_all(
    destination: &impl Destination,
    writes: Vec<Write>,
    gap: Duration,
) -> (usize, Result<()>) {
    let mut session = destination.session(Caller::trusted());
    let mut submitted = Vec::new();
    let mut refusal = Ok(());
    for write in writes {
        if !submitted.is_empty() && !gap.is_zero() {
            sleep(gap).await;
        }
        match session.submit(write, destination.env().now()).await {
            Ok(write) => submitted.push(write.durable),
            Err(error) => {
                refusal = Err(error);
                break;
            }
        }
    }
    let count = submitted.len();
    for (index, durable) in submitted.into_iter().enumerate() {
        if let Err(error) = durable.await {
            return (index, Err(error));
        }
    }
    (count, refusal)
}
