//! The calls of Sinks and Sources.

use runnel_proto::{
    ConnectorReport, DescribeSubscriptionRequest, ReportRequest, ResetOnceRequest,
    SubscriptionDescription, SwapCursorRequest,
};

use crate::{client::Client, consumer::Consumer, error::Result, session::Session};

/// Reports in the name of a consumer, while that is busy with its own calls.
#[derive(Debug, Clone)]
pub struct Reporter(Session);

impl Reporter {
    /// Replaces what the group's status and the cluster's metrics show of the consumer.
    pub async fn report(&self, report: &ConnectorReport) -> Result<()> {
        let connection = &self.0.connection;
        let send = |_, member| async move {
            connection
                .connectors()
                .report(ReportRequest { member, report: Some(report.clone()) })
                .await
        };
        self.0.call(send).await.map(drop)
    }
}

impl Consumer {
    pub fn reporter(&self) -> Reporter {
        Reporter(self.session.clone())
    }

    /// Describes what the group gets of one of this consumer's topics.
    pub async fn describe(&self, topic: &str) -> Result<SubscriptionDescription> {
        let connection = &self.session.connection;
        let describe = |_, member| async move {
            let request = DescribeSubscriptionRequest { member, topic: topic.into() };
            connection.connectors().describe_subscription(request).await
        };
        self.session.call(describe).await
    }

    /// Like [`Self::seek`] in one topic, unless the group has had a reset with this `id`.
    pub async fn reset_once(&mut self, topic: &str, id: &str, to: &str) -> Result<()> {
        let connection = &self.session.connection;
        let reset = |_, member| async move {
            let request =
                ResetOnceRequest { member, topic: topic.into(), id: id.into(), to: to.into() };
            connection.connectors().reset_once(request).await
        };
        self.session.call(reset).await.map(drop)
    }
}

impl Client {
    /// Sets the stream's cursor `name` to `value` if it is at `expected`, and returns its value
    /// afterwards. A cursor is a durable number that starts at 0.
    pub async fn swap_cursor(
        &self,
        stream: &str,
        name: &str,
        expected: u64,
        value: u64,
    ) -> Result<u64> {
        let request =
            || SwapCursorRequest { stream: stream.into(), name: name.into(), expected, value };
        let swap = || async { self.connection.connectors().swap_cursor(request()).await };
        Ok(self.connection.retrying(swap).await?.value)
    }
}
