//! Turns messages into encrypted frames and back, with no I/O.
//!
//! Messages, each after its length in four bytes, make one stream. The stream is cut into Noise
//! messages, each after its length in two bytes. So small messages share a frame, a large one
//! spans several, and no length is trusted before it is authenticated. An empty frame is a
//! heartbeat.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use snow::StatelessTransportState;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
const TAG_BYTES: usize = 16;
pub const FRAME_PAYLOAD_BYTES: usize = u16::MAX as usize - TAG_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("the connection was closed")]
    Closed,
    #[error("nothing was heard for {}", humantime::format_duration(*.0))]
    Silent(Duration),
    #[error("the other side fell too many messages behind")]
    Congested,
    #[error("a message of {0} bytes is over the limit of {limit} MiB", limit = MAX_MESSAGE_BYTES >> 20)]
    TooLarge(usize),
    #[error("a frame was damaged or forged")]
    Forged,
    #[error("a message could not be understood ({0}); use the same binary on both sides")]
    Garbled(postcard::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<snow::Error> for LinkError {
    fn from(_: snow::Error) -> Self {
        Self::Forged
    }
}

impl From<postcard::Error> for LinkError {
    fn from(error: postcard::Error) -> Self {
        Self::Garbled(error)
    }
}

pub fn halves(cipher: StatelessTransportState) -> (Sealer, Opener) {
    let cipher = Arc::new(cipher);
    let frames = LengthDelimitedCodec::builder().length_field_type::<u16>().new_codec();
    (
        Sealer { cipher: cipher.clone(), nonce: 0, stream: Vec::new() },
        Opener { cipher, nonce: 0, frames, stream: BytesMut::new() },
    )
}

pub struct Sealer {
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
    stream: Vec<u8>,
}

impl Sealer {
    pub fn push(&mut self, message: &impl Serialize) -> Result<(), LinkError> {
        let start = self.stream.len();
        self.stream.extend([0; 4]);
        postcard::to_io(message, &mut self.stream)?;
        let length = self.stream.len() - start - 4;
        if length > MAX_MESSAGE_BYTES {
            self.stream.truncate(start);
            return Err(LinkError::TooLarge(length));
        }
        self.stream[start..start + 4].copy_from_slice(&(length as u32).to_be_bytes());
        Ok(())
    }

    pub fn pending_bytes(&self) -> usize {
        self.stream.len()
    }

    /// The frames for all that was pushed; a heartbeat if that is nothing.
    pub fn seal(&mut self) -> Result<Vec<u8>, LinkError> {
        let stream = std::mem::take(&mut self.stream);
        let heartbeat = stream.is_empty().then_some(&[][..]);
        let mut wire = Vec::new();
        for payload in stream.chunks(FRAME_PAYLOAD_BYTES).chain(heartbeat) {
            let length = payload.len() + TAG_BYTES;
            wire.extend((length as u16).to_be_bytes());
            let start = wire.len();
            wire.resize(start + length, 0);
            self.cipher.write_message(self.nonce, payload, &mut wire[start..])?;
            self.nonce += 1;
        }
        Ok(wire)
    }
}

pub struct Opener {
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
    frames: LengthDelimitedCodec,
    stream: BytesMut,
}

/// Each item means that an authentic frame arrived. `Opener::message` returns complete messages.
impl Decoder for Opener {
    type Item = ();
    type Error = LinkError;

    fn decode(&mut self, wire: &mut BytesMut) -> Result<Option<()>, LinkError> {
        let Some(frame) = self.frames.decode(wire)? else { return Ok(None) };
        let mut payload = vec![0; frame.len()];
        let length = self.cipher.read_message(self.nonce, &frame, &mut payload)?;
        self.nonce += 1;
        self.stream.extend_from_slice(&payload[..length]);
        Ok(Some(()))
    }
}

impl Opener {
    pub fn message<M: DeserializeOwned>(&mut self) -> Result<Option<M>, LinkError> {
        let Some((length, rest)) = self.stream.split_first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes(*length) as usize;
        if length > MAX_MESSAGE_BYTES {
            return Err(LinkError::TooLarge(length));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        let message = postcard::from_bytes(body)?;
        self.stream.advance(4 + length);
        if length > FRAME_PAYLOAD_BYTES {
            // Thousands of links must not each keep a buffer as large as their largest message.
            self.stream = BytesMut::from(&self.stream[..]);
        }
        Ok(Some(message))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::protocol::handshake::tests::sessions;
    use crate::protocol::{LogMessage, LogStream, ToAgent, ToDriver};

    fn pair() -> (Sealer, Opener) {
        let (agent, driver) = sessions();
        (halves(agent.cipher).0, halves(driver.cipher).1)
    }

    fn log(size: usize) -> ToDriver {
        let (stream, bytes) = (LogStream::Stdout, vec![b'x'; size]);
        ToDriver::Log {
            job: 1,
            message: LogMessage::Part { stream, offset: 0, bytes, recovered: None },
        }
    }

    /// A frame or more for each message.
    fn seal_each(sealer: &mut Sealer, messages: &[ToDriver]) -> Vec<u8> {
        let frames = messages.iter().map(|message| {
            sealer.push(message).unwrap();
            sealer.seal().unwrap()
        });
        frames.collect::<Vec<_>>().concat()
    }

    /// The messages that come out before the first error, if the bytes arrive in such pieces.
    fn open(opener: &mut Opener, wire: &[u8], piece: usize) -> Vec<ToDriver> {
        let (mut buffer, mut messages) = (BytesMut::new(), Vec::new());
        for bytes in wire.chunks(piece) {
            buffer.extend_from_slice(bytes);
            loop {
                match opener.decode(&mut buffer) {
                    Ok(Some(())) => {
                        messages.extend(std::iter::from_fn(|| opener.message().ok()?))
                    }
                    Ok(None) => break,
                    Err(_) => return messages,
                }
            }
        }
        messages
    }

    #[test]
    fn small_messages_share_a_frame_that_hides_them() {
        let (mut sealer, mut opener) = pair();
        (0..100).for_each(|_| sealer.push(&log(20)).unwrap());
        let plain = sealer.pending_bytes();
        let wire = sealer.seal().unwrap();
        assert_eq!(wire.len(), 2 + plain + TAG_BYTES);
        assert!(!wire.windows(8).any(|window| window == b"xxxxxxxx"));
        assert_eq!(open(&mut opener, &wire, 7).len(), 100);
    }

    #[test]
    fn a_repeated_frame_is_refused() {
        let (mut sealer, mut opener) = pair();
        let wire = seal_each(&mut sealer, &[log(1)]).repeat(2);
        assert_eq!(open(&mut opener, &wire, 1000), [log(1)]);
    }

    #[test]
    fn the_cap_holds_on_both_sides() {
        let (mut sealer, mut opener) = pair();
        assert!(matches!(sealer.push(&log(MAX_MESSAGE_BYTES)), Err(LinkError::TooLarge(_))));
        sealer.stream.extend(u32::MAX.to_be_bytes());
        opener.decode(&mut sealer.seal().unwrap()[..].into()).unwrap();
        assert!(matches!(opener.message::<ToDriver>(), Err(LinkError::TooLarge(_))));
    }

    fn sizes() -> impl Strategy<Value = Vec<usize>> {
        vec(prop_oneof![4 => 0..200usize, 1 => 65_400..65_600usize, 1 => 0..200_000usize], 1..6)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(128)
        })]

        #[test]
        fn messages_survive_any_cutting(sizes in sizes(), piece in 50..70_000usize) {
            let (mut sealer, mut opener) = pair();
            let messages: Vec<_> = sizes.into_iter().map(log).collect();
            let mut wire = sealer.seal().unwrap();
            messages.iter().for_each(|message| sealer.push(message).unwrap());
            wire.extend(sealer.seal().unwrap());
            prop_assert!(open(&mut opener, &wire, piece) == messages);
        }

        #[test]
        fn damage_only_cuts_the_messages_short(
            sizes in sizes(), place: Index, flip in 1..=255u8, remove: bool,
        ) {
            let (mut sealer, mut opener) = pair();
            let messages: Vec<_> = sizes.into_iter().map(log).collect();
            let mut wire = seal_each(&mut sealer, &messages);
            let place = place.index(wire.len());
            if remove {
                wire.remove(place);
            } else {
                wire[place] ^= flip;
            }
            let opened = open(&mut opener, &wire, 4096);
            prop_assert!(opened.len() < messages.len() && messages.starts_with(&opened));
        }

        #[test]
        fn junk_gives_no_message(junk in vec(0..4u8, 0..2000)) {
            prop_assert!(open(&mut pair().1, &junk, 64).is_empty());
        }

        #[test]
        fn authentic_nonsense_is_judged_at_once(kind in 0..12u8, body in vec(any::<u8>(), 0..300)) {
            let (_, mut opener) = pair();
            let stream = [&(body.len() as u32 + 1).to_be_bytes()[..], &[kind], &body].concat();
            opener.stream = stream[..].into();
            prop_assert!(!matches!(opener.message::<ToDriver>(), Ok(None)));
            opener.stream = stream[..].into();
            prop_assert!(!matches!(opener.message::<ToAgent>(), Ok(None)));
        }
    }
}
