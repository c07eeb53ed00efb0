//! Reads the frames of `protocol::child` from a socket that does not block.

use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::net::unix::OwnedReadHalf;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::protocol::MAX_MESSAGE_BYTES;
use crate::protocol::child::LENGTH_BYTES;

pub struct Reader(FramedRead<OwnedReadHalf, LengthDelimitedCodec>);

impl Reader {
    pub fn new(socket: OwnedReadHalf) -> Self {
        let mut codec = LengthDelimitedCodec::builder();
        codec.length_field_length(LENGTH_BYTES).little_endian();
        Self(codec.max_frame_length(MAX_MESSAGE_BYTES).new_read(socket))
    }

    /// None once the socket is closed, or carries nonsense. Cancel-safe.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        postcard::from_bytes(&self.0.next().await?.ok()?).ok()
    }
}
