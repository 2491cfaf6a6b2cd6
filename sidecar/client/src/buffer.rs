//! The buffer of a forwarder, such as an injected sidecar.

use runnel_model::invalid;
use runnel_proto::{
    BufferFigures, InspectRequest, ListSetAsideRequest, Selection, SetAsideBatch, Tally,
    buffer_client::BufferClient,
};
use tonic::{Code, Response, Status};

use crate::{Client, Result, nodes::Transport};

impl Client {
    pub async fn inspect_buffer(&self) -> Result<BufferFigures> {
        self.of_forwarder(self.buffer().inspect(InspectRequest {}).await)
    }

    /// A page of the batches that the cluster has refused, from after this id. The last page is empty.
    pub async fn list_set_aside(&self, after: u64) -> Result<Vec<SetAsideBatch>> {
        Ok(self
            .of_forwarder(self.buffer().list_set_aside(ListSetAsideRequest { after }).await)?
            .batches)
    }

    /// Returns once the batches are waiting again, which is before the cluster has them.
    pub async fn resend(&self, batches: Selection) -> Result<Tally> {
        self.of_forwarder(self.buffer().resend(batches).await)
    }

    pub async fn discard(&self, batches: Selection) -> Result<Tally> {
        self.of_forwarder(self.buffer().discard(batches).await)
    }

    fn buffer(&self) -> BufferClient<Transport> {
        BufferClient::new(self.nodes.transport())
    }

    fn of_forwarder<T>(&self, reply: Result<Response<T>, Status>) -> Result<T> {
        match reply {
            Err(status) if status.code() == Code::Unimplemented => Err(invalid!(
                "{} is a storage node, and only a forwarder has a buffer",
                self.nodes.options.address
            )
            .into()),
            reply => self.answer(reply),
        }
    }
}
