//! Decodes the Arrow IPC messages that Flight carries.

use std::collections::HashMap;

use arrow::{
    array::RecordBatch,
    buffer::Buffer,
    ipc::{reader::StreamDecoder, root_as_message},
};
use bytes::Bytes;
use runnel_error::{Result, error};
use runnel_model::{ipc, limits};

/// Decodes the messages of one `DoPut` call.
#[derive(Default)]
pub(crate) struct MessageDecoder {
    decoder: StreamDecoder,
    /// The size of each dictionary that the decoder holds, by its id.
    dictionary_bytes: HashMap<i64, usize>,
}

impl MessageDecoder {
    /// Fails if this message takes the call's dictionaries over their limit.
    fn count_dictionary(&mut self, header: &[u8], body_bytes: usize) -> Result<()> {
        // A header that cannot be read has been refused already.
        let Ok(message) = root_as_message(header) else { return Ok(()) };
        let Some(dictionary) = message.header_as_dictionary_batch() else { return Ok(()) };
        let bytes = self.dictionary_bytes.entry(dictionary.id()).or_default();
        *bytes = header.len() + body_bytes + if dictionary.isDelta() { *bytes } else { 0 };
        if self.dictionary_bytes.values().sum::<usize>() > limits::DICTIONARY_BYTES {
            let limit = limits::size(limits::DICTIONARY_BYTES);
            return Err(error!(
                Invalid,
                "the dictionaries are over the limit of {limit} a call; send their values plain"
            ));
        }
        Ok(())
    }

    /// Decodes one message. Flight sends IPC messages without their length prefix, so it is put
    /// back.
    pub(crate) fn decode(&mut self, header: Bytes, body: Bytes) -> Result<Option<RecordBatch>> {
        if header.is_empty() {
            return Ok(None);
        }
        ipc::check_uncompressed(&header)?;
        ipc::check_body_length(&header, &body)?;
        self.count_dictionary(&header, body.len())?;
        let length = Bytes::from_iter((header.len() as u32).to_le_bytes());
        let decoder = &mut self.decoder;
        Ok(ipc::guarded(|| {
            let parts = [length, header, body].into_iter();
            let batch = parts
                .map(|part| decoder.decode(&mut Buffer::from(part)))
                .try_fold(None, |found, next| next.map(|next| found.or(next)))?;
            decoder.finish().map(|()| batch)
        })?)
    }
}
