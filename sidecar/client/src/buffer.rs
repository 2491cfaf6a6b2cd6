//! The calls that manage the buffer of a forwarder, such as an injected sidecar.

use runnel_model::invalid;
use runnel_proto::{
    BufferFigures, InspectRequest, ListSetAsideRequest, Selection, SetAsideBatch, Tally,
    buffer_client::BufferClient,
};
use tonic::{Code, Response, Status};

use crate::{client::Client, error::Result, nodes::Transport};

impl Client {
    /// Returns how much the forwarder has buffered, forwarded and set aside.
    pub async fn inspect_buffer(&self) -> Result<BufferFigures> {
        self.forwarder_reply(self.buffer().inspect(InspectRequest {}).await)
    }

    /// Returns a page of the batches that the cluster has refused, starting after the id `after`.
    /// An empty page marks the end.
    pub async fn list_set_aside(&self, after: u64) -> Result<Vec<SetAsideBatch>> {
        Ok(self
            .forwarder_reply(self.buffer().list_set_aside(ListSetAsideRequest { after }).await)?
            .batches)
    }

    /// Queues refused batches to be sent again. It returns once they are queued, before the cluster
    /// has them.
    pub async fn resend(&self, batches: Selection) -> Result<Tally> {
        self.forwarder_reply(self.buffer().resend(batches).await)
    }

    /// Deletes refused batches for good.
    pub async fn discard(&self, batches: Selection) -> Result<Tally> {
        self.forwarder_reply(self.buffer().discard(batches).await)
    }

    fn buffer(&self) -> BufferClient<Transport> {
        BufferClient::new(self.connection.nodes.transport())
    }

    fn forwarder_reply<T>(&self, reply: Result<Response<T>, Status>) -> Result<T> {
        match reply {
            Err(status) if status.code() == Code::Unimplemented => Err(invalid!(
                "{} is a storage node, and only a forwarder has a buffer",
                self.connection.nodes.options.address
            )
            .into()),
            reply => self.connection.answer(reply),
        }
    }
}
