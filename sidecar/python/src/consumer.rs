//! A consumer whose polls fill an inbox, so that a wait which is interrupted loses no message.

use std::{
    collections::VecDeque,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use arrow_pyarrow::PyArrowType;
use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream::FuturesUnordered};
use parking_lot::Mutex;
use pyo3::{exceptions::PyTypeError, prelude::*};
use runnel_client::{Error, Gap, Result, arrow::array::RecordBatch};
use runnel_model::invalid;
use tokio::sync::{OwnedMappedMutexGuard, OwnedMutexGuard};

use crate::runtime::{PyFuture, Runtime};

/// Messages that have waited this long are handed back, before the group takes them for failed.
const INBOX_LIFETIME: Duration = Duration::from_secs(2);

#[pyclass(frozen)]
pub(crate) struct Consumer {
    runtime: Runtime,
    /// `None` once it is closed.
    member: Arc<tokio::sync::Mutex<Option<Member>>>,
    inbox: Arc<Mutex<Inbox>>,
}

struct Member {
    consumer: runnel_client::Consumer,
    /// Those that nobody has waited for. The next call reports a failure.
    commits: FuturesUnordered<BoxFuture<'static, Result<()>>>,
}

/// What has been polled, and Python has not seen yet.
#[derive(Default)]
struct Inbox {
    messages: VecDeque<runnel_client::Message>,
    /// When they came.
    filled: Option<Instant>,
    gaps: Vec<Gap>,
    warnings: Vec<String>,
}

/// Rows of one partition, which are committed together.
#[pyclass(frozen, module = "runnel")]
pub(crate) struct Message(runnel_client::Message);

impl Consumer {
    pub(crate) fn new(runtime: Runtime, consumer: runnel_client::Consumer) -> Self {
        let member = Member { consumer, commits: FuturesUnordered::new() };
        Self { runtime, member: Arc::new(Some(member).into()), inbox: Arc::default() }
    }

    fn member(
        &self,
    ) -> impl Future<Output = Result<OwnedMappedMutexGuard<Option<Member>, Member>>> + use<> {
        self.member.clone().lock_owned().map(|member| {
            OwnedMutexGuard::try_map(member, Option::as_mut)
                .map_err(|_| Error::from(invalid!("the consumer is closed")))
        })
    }
}

#[pymethods]
impl Consumer {
    /// Polls into the inbox. Gives whether rows are on their way, or `None` at the end of a snapshot.
    fn fill<'py>(&self, py: Python<'py>, wait: Duration) -> PyFuture<'py> {
        let (member, inbox) = (self.member(), self.inbox.clone());
        self.runtime.start(py, async move {
            let mut member = member.await?;
            while let Some(Some(committed)) = member.commits.next().now_or_never() {
                committed?;
            }
            let outdated: Vec<_> = inbox.lock().messages.drain(..).collect();
            member.consumer.release(&outdated).await?;
            let Some(polled) = member.consumer.poll(wait).await? else { return Ok(None) };
            let mut inbox = inbox.lock();
            inbox.messages.extend(polled.messages);
            inbox.filled = Some(Instant::now());
            inbox.gaps.extend(polled.gaps);
            inbox.warnings.extend(polled.warnings);
            Ok(Some(polled.more_soon))
        })
    }

    fn take(&self, most: usize) -> Vec<Message> {
        let Inbox { messages, filled, .. } = &mut *self.inbox.lock();
        let is_fresh = filled.is_some_and(|filled| filled.elapsed() < INBOX_LIFETIME);
        messages.drain(..if is_fresh { most.min(messages.len()) } else { 0 }).map(Message).collect()
    }

    /// The stream, the partition and the lost rows of each gap, and the warnings.
    fn take_notes(&self) -> (Vec<(String, u32, u64)>, Vec<String>) {
        let mut inbox = self.inbox.lock();
        let gaps =
            inbox.gaps.drain(..).map(|gap| (gap.stream, gap.partition, gap.lost_rows)).collect();
        (gaps, mem::take(&mut inbox.warnings))
    }

    fn commit<'py>(
        &self,
        py: Python<'py>,
        messages: Vec<PyRef<'py, Message>>,
        wait: bool,
    ) -> PyFuture<'py> {
        let (member, messages) = (self.member(), unwrapped(&messages));
        self.runtime.start(py, async move {
            let Member { consumer, commits } = &mut *member.await?;
            commits.push(consumer.commit_async(&messages).boxed());
            if wait { commits.try_collect().await } else { Ok(()) }
        })
    }

    fn nack<'py>(&self, py: Python<'py>, messages: Vec<PyRef<'py, Message>>) -> PyFuture<'py> {
        let (member, messages, inbox) = (self.member(), unwrapped(&messages), self.inbox.clone());
        self.runtime.start(py, async move {
            let consumer = &mut member.await?.consumer;
            consumer.nack(&messages).await?;
            // In an ordered group, these must not overtake what was nacked.
            let unseen: Vec<_> = inbox.lock().messages.drain(..).collect();
            consumer.release(&unseen).await
        })
    }

    fn reject<'py>(
        &self,
        py: Python<'py>,
        messages: Vec<PyRef<'py, Message>>,
        error: String,
    ) -> PyFuture<'py> {
        let (member, messages) = (self.member(), unwrapped(&messages));
        self.runtime
            .start(py, async move { member.await?.consumer.reject(&messages, &error).await })
    }

    fn seek<'py>(&self, py: Python<'py>, to: String) -> PyFuture<'py> {
        let (member, inbox) = (self.member(), self.inbox.clone());
        self.runtime.start(py, async move {
            let Member { consumer, commits } = &mut *member.await?;
            commits.try_collect::<()>().await?;
            consumer.seek(to).await.map(|()| *inbox.lock() = Inbox::default())
        })
    }

    /// If it `has_failed`, the delivery of what Python holds counts as failed.
    fn close<'py>(&self, py: Python<'py>, has_failed: bool) -> PyFuture<'py> {
        let (member, inbox) = (self.member.clone(), self.inbox.clone());
        self.runtime.start(py, async move {
            let Some(Member { mut consumer, commits }) = member.lock().await.take() else {
                return Ok(());
            };
            let unseen: Vec<_> = inbox.lock().messages.drain(..).collect();
            let committed = commits.try_collect::<()>().await;
            if !has_failed {
                return committed.and(consumer.release_and_close().await);
            }
            // If this fails, leaving still frees the messages.
            let _ = tokio::time::timeout(Duration::from_secs(1), consumer.release(&unseen)).await;
            committed.and(consumer.close().await)
        })
    }
}

fn unwrapped(messages: &[PyRef<'_, Message>]) -> Vec<runnel_client::Message> {
    messages.iter().map(|message| message.0.clone()).collect()
}

#[pymethods]
impl Message {
    #[getter]
    fn rows(&self) -> PyResult<PyArrowType<RecordBatch>> {
        let is_a_file = || PyTypeError::new_err("this topic delivers TsFiles; use `tsfile`");
        self.0.rows().cloned().map(PyArrowType).ok_or_else(is_a_file)
    }

    #[getter]
    fn tsfile(&self) -> Option<&[u8]> {
        self.0.tsfile().map(|file| &file[..])
    }

    #[getter]
    fn topic(&self) -> &str {
        &self.0.topic
    }

    #[getter]
    fn stream(&self) -> &str {
        &self.0.stream
    }

    #[getter]
    fn partition(&self) -> u32 {
        self.0.partition
    }

    #[getter]
    fn offsets(&self) -> Vec<u64> {
        self.0.offsets().collect()
    }

    #[getter]
    fn delivery_count(&self) -> u32 {
        self.0.delivery_count
    }

    fn __repr__(&self) -> String {
        format!(
            "<Message of {} rows from {}, partition {}>",
            self.0.row_count(),
            self.0.stream,
            self.0.partition
        )
    }
}
