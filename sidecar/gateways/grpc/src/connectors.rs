//! `runnel.v1.Connectors`: the calls of Sinks and Sources.

use runnel_consume::MemberRequest;
use runnel_error::Error;
use runnel_proto::{
    DescribeSubscriptionRequest, ReportRequest, ReportResponse, ResetOnceRequest,
    ResetOnceResponse, SubscriptionDescription, SwapCursorRequest, SwapCursorResponse,
    connectors_server::Connectors,
};
use tonic::{Request, Response};

use crate::{
    call::{CallResult, into_caller_and_message},
    consumers::member_id,
    services::Services,
};

#[tonic::async_trait]
impl Connectors for Services {
    async fn report(&self, request: Request<ReportRequest>) -> CallResult<ReportResponse> {
        let (caller, ReportRequest { member, report }) = into_caller_and_message(request)?;
        let report = MemberRequest::Report(report.unwrap_or_default().into());
        self.consumer_groups.coordinate(&member_id(caller, member)?, report).await?;
        Ok(Response::new(ReportResponse {}))
    }

    async fn describe_subscription(
        &self,
        request: Request<DescribeSubscriptionRequest>,
    ) -> CallResult<SubscriptionDescription> {
        let (caller, DescribeSubscriptionRequest { member, topic }) =
            into_caller_and_message(request)?;
        let topic = topic.parse().map_err(Error::from)?;
        Ok(Response::new(self.consumer_groups.describe(&member_id(caller, member)?, &topic).await?))
    }

    async fn reset_once(
        &self,
        request: Request<ResetOnceRequest>,
    ) -> CallResult<ResetOnceResponse> {
        let (caller, ResetOnceRequest { member, topic, id, to }) =
            into_caller_and_message(request)?;
        let topic = topic.parse().map_err(Error::from)?;
        let id = id.parse().map_err(Error::from)?;
        self.consumer_groups.reset_once(&member_id(caller, member)?, &topic, id, &to).await?;
        Ok(Response::new(ResetOnceResponse {}))
    }

    async fn swap_cursor(
        &self,
        request: Request<SwapCursorRequest>,
    ) -> CallResult<SwapCursorResponse> {
        let (caller, SwapCursorRequest { stream, name, expected, value }) =
            into_caller_and_message(request)?;
        let stream = stream.parse().map_err(Error::from)?;
        let value = self.ingest.swap_cursor(&caller, &stream, &name, expected, value).await?;
        Ok(Response::new(SwapCursorResponse { value }))
    }
}
