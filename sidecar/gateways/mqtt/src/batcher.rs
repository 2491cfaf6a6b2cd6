//! Queues the messages of all connections by their user and their stream.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use runnel_catalog::Caller;
use runnel_listener::ResourceLimits;
use runnel_model::MqttTarget;
use runnel_write::{Destination, WriterPool};
use tokio::{
    sync::mpsc::{self, Receiver, Sender},
    time::timeout,
};

use crate::{publication::Publication, store::Store};

/// The messages that may wait for one stream, so that one which is stuck leaves memory for the others.
const QUEUE_MESSAGES: usize = 2_048;
/// A write takes no further message once it has this much.
const WRITE_BYTES: usize = 512 << 10;
/// A queue that has been empty for this long is dropped.
const IDLE_TIME: Duration = Duration::from_secs(10);

type Key = (Caller, MqttTarget);

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Batcher {
    limits: Arc<ResourceLimits>,
    writers: WriterPool,
    queues: Arc<Mutex<HashMap<Key, Sender<Publication>>>>,
}

impl Batcher {
    pub(crate) fn new(limits: Arc<ResourceLimits>) -> Self {
        Self { limits, writers: WriterPool::default(), queues: Arc::default() }
    }

    /// Waits for room in the queue. Messages are stored in the order in which they get it.
    pub(crate) async fn push(
        &self,
        destination: &impl Destination,
        key: Key,
        publication: Publication,
    ) {
        let start = |key: &Key| {
            let (queue, waiting) = mpsc::channel(QUEUE_MESSAGES);
            tokio::spawn(self.clone().drain(destination.clone(), key.clone(), waiting));
            queue
        };
        let queue = self.queues.lock().entry(key.clone()).or_insert_with_key(start).clone();
        // The message is dropped, which its connection reports. The next one gets a new queue.
        if queue.send(publication).await.is_err() {
            self.queues.lock().retain(|_, queue| !queue.is_closed());
        }
    }

    async fn drain(
        self,
        destination: impl Destination,
        key: Key,
        mut waiting: Receiver<Publication>,
    ) {
        let (caller, target) = &key;
        let store = Store {
            destination: &destination,
            memory: &self.limits.memory,
            writers: &self.writers,
            caller,
            target,
        };
        loop {
            let Ok(Some(first)) = timeout(IDLE_TIME, waiting.recv()).await else {
                let mut queues = self.queues.lock();
                if waiting.sender_strong_count() <= 1 && waiting.is_empty() {
                    queues.remove(&key);
                    return;
                }
                continue;
            };
            let mut bytes = first.message.payload.len();
            let mut batch = vec![first];
            while bytes < WRITE_BYTES
                && batch.len() < QUEUE_MESSAGES
                && let Ok(next) = waiting.try_recv()
            {
                bytes += next.message.payload.len();
                batch.push(next);
            }
            store.all(batch).await;
        }
    }
}
