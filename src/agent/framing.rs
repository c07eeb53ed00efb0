//! The framing of `protocol::child`, on a socket that does not block.

use std::io;

use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::unix::OwnedReadHalf;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::protocol::MAX_MESSAGE_BYTES;

const LENGTH_BYTES: usize = 4;

/// Appends the message, so that several can go in one write.
pub fn encode<T: Serialize>(message: &T, frames: &mut Vec<u8>) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    frames.extend(u32::try_from(body.len()).map_err(io::Error::other)?.to_le_bytes());
    frames.extend(body);
    Ok(())
}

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
