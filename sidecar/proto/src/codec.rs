//! tonic's codec for prost, changed to reserve a message's full size before encoding it. Without
//! that, a large poll response is copied again each time that the buffer doubles.

use prost::Message;
use tonic::{
    Status,
    codec::{self, EncodeBuf},
};
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};

pub(crate) struct Codec<T, U>(ProstCodec<T, U>);

pub(crate) struct Encoder<T>(ProstEncoder<T>);

impl<T, U> Default for Codec<T, U> {
    fn default() -> Self {
        Self(ProstCodec::new())
    }
}

impl<T: Message + Send + 'static, U: Message + Default + Send + 'static> codec::Codec
    for Codec<T, U>
{
    type Encode = T;
    type Decode = U;
    type Encoder = Encoder<T>;
    type Decoder = ProstDecoder<U>;

    fn encoder(&mut self) -> Encoder<T> {
        Encoder(self.0.encoder())
    }

    fn decoder(&mut self) -> ProstDecoder<U> {
        self.0.decoder()
    }
}

impl<T: Message> codec::Encoder for Encoder<T> {
    type Item = T;
    type Error = Status;

    fn encode(&mut self, message: T, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.reserve(message.encoded_len());
        self.0.encode(message, buffer)
    }
}
