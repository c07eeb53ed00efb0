//! The two greetings with which an agent and a driver prove that they hold the same key.
//!
//! A greeting is a plain header and one message of Noise NNpsk0. Its size and its header are the
//! same in every version, so that any two versions can report their versions to each other.

use std::time::Duration;

use snow::{Builder, HandshakeState, StatelessTransportState};

use super::Key;

const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
const MAGIC: &[u8] = b"ktune-slurm";
/// Messages do not describe themselves, so both sides must match exactly. Raise the last number
/// when a message changes between releases.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (protocol 3)");
const HEADER_BYTES: usize = 56;
/// An ephemeral key, eight bytes of payload and a tag.
const NOISE_BYTES: usize = 32 + 8 + 16;
pub const GREETING_BYTES: usize = HEADER_BYTES + NOISE_BYTES;

pub type Greeting = [u8; GREETING_BYTES];

#[derive(Clone, Copy)]
enum Role {
    Agent = b'A' as isize,
    Driver = b'D' as isize,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it does not speak ktune-slurm's protocol")]
    Stranger,
    #[error("it runs version {0} and this is version {VERSION}; use the same binary on both sides")]
    Version(String),
    #[error("it holds a different key; give the driver and its agents the same --key-file")]
    Key,
}

/// What both sides know after the greetings.
pub struct Session {
    pub cipher: StatelessTransportState,
    pub lease: Duration,
}

/// An agent that has greeted and waits for the answer.
pub struct Caller(HandshakeState);

impl Caller {
    pub fn greet(key: &Key) -> Result<(Self, Greeting), Refusal> {
        let mut noise = builder(key)?.build_initiator()?;
        let mut greeting = header(Role::Agent, VERSION);
        noise.write_message(&[0; 8], &mut greeting[HEADER_BYTES..])?;
        Ok((Self(noise), greeting))
    }

    pub fn check_answer(mut self, answer: &Greeting) -> Result<Session, Refusal> {
        check_header(answer, Role::Driver)?;
        let mut lease = [0; 8];
        self.0.read_message(&answer[HEADER_BYTES..], &mut lease)?;
        let lease = Duration::from_millis(u64::from_le_bytes(lease));
        Ok(Session { cipher: self.0.into_stateless_transport_mode()?, lease })
    }
}

/// The driver's side. The greeting may be replayed: only the caller's first frame proves the key.
pub fn answer(
    key: &Key,
    lease: Duration,
    greeting: &Greeting,
) -> Result<(Session, Greeting), Refusal> {
    check_header(greeting, Role::Agent)?;
    let mut noise = builder(key)?.build_responder()?;
    noise.read_message(&greeting[HEADER_BYTES..], &mut [0; 8])?;
    let mut answer = header(Role::Driver, VERSION);
    noise.write_message(&(lease.as_millis() as u64).to_le_bytes(), &mut answer[HEADER_BYTES..])?;
    Ok((Session { cipher: noise.into_stateless_transport_mode()?, lease }, answer))
}

/// An answer with no proof, from which a refused caller can tell what is wrong.
pub fn rejection() -> Greeting {
    header(Role::Driver, VERSION)
}

/// Whether a greeting could begin with these bytes.
pub fn could_begin(bytes: &[u8]) -> bool {
    bytes.iter().zip(MAGIC).all(|(byte, expected)| byte == expected)
}

fn builder(key: &Key) -> Result<Builder<'_>, snow::Error> {
    Builder::new(PATTERN.parse()?).prologue(VERSION.as_bytes())?.psk(0, key.secret())
}

fn header(role: Role, version: &str) -> Greeting {
    let mut greeting = [0; GREETING_BYTES];
    let text = MAGIC.iter().copied().chain([role as u8]).chain(version.bytes());
    greeting[..HEADER_BYTES].iter_mut().zip(text).for_each(|(place, byte)| *place = byte);
    greeting
}

fn check_header(greeting: &Greeting, role: Role) -> Result<(), Refusal> {
    let expected = header(role, VERSION);
    let version_at = MAGIC.len() + 1;
    if greeting[..version_at] != expected[..version_at] {
        return Err(Refusal::Stranger);
    }
    let version = &greeting[version_at..HEADER_BYTES];
    if *version != expected[version_at..HEADER_BYTES] {
        // Anybody can send this, and it ends up on a terminal.
        let printable = version.iter().filter(|byte| matches!(byte, b' '..=b'~'));
        return Err(Refusal::Version(printable.map(|&byte| char::from(byte)).collect()));
    }
    Ok(())
}

impl From<snow::Error> for Refusal {
    fn from(_: snow::Error) -> Self {
        Self::Key
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(7);

    /// The agent's session and the driver's.
    pub fn sessions() -> (Session, Session) {
        let key = Key::random();
        let (caller, greeting) = Caller::greet(&key).unwrap();
        let (driver, reply) = answer(&key, LEASE, &greeting).unwrap();
        (caller.check_answer(&reply).unwrap(), driver)
    }

    #[test]
    fn the_agent_learns_the_lease() {
        assert_eq!(sessions().0.lease, LEASE);
        assert!(MAGIC.len() + 1 + VERSION.len() <= HEADER_BYTES);
    }

    #[test]
    fn both_sides_learn_of_a_wrong_key() {
        let (caller, greeting) = Caller::greet(&Key::random()).unwrap();
        assert_eq!(answer(&Key::random(), LEASE, &greeting).err(), Some(Refusal::Key));
        assert_eq!(caller.check_answer(&rejection()).err(), Some(Refusal::Key));
    }

    #[test]
    fn the_version_is_checked_before_the_key_and_made_printable() {
        let key = Key::random();
        let other = Some(Refusal::Version("9.9[2J".into()));
        assert_eq!(answer(&key, LEASE, &header(Role::Agent, "9.9\x1b[2J")).err(), other);
        let (caller, _) = Caller::greet(&key).unwrap();
        assert_eq!(caller.check_answer(&header(Role::Driver, "9.9\x1b[2J")).err(), other);
    }

    #[test]
    fn a_mirrored_greeting_is_refused_even_with_its_role_changed() {
        let key = Key::random();
        let (caller, greeting) = Caller::greet(&key).unwrap();
        assert_eq!(caller.check_answer(&greeting).err(), Some(Refusal::Stranger));
        let (caller, mut greeting) = Caller::greet(&key).unwrap();
        greeting[MAGIC.len()] = Role::Driver as u8;
        assert_eq!(caller.check_answer(&greeting).err(), Some(Refusal::Key));
    }

    #[test]
    fn an_answer_to_another_call_is_refused() {
        let key = Key::random();
        let (_, earlier) = Caller::greet(&key).unwrap();
        let (_, recorded) = answer(&key, LEASE, &earlier).unwrap();
        assert_eq!(
            Caller::greet(&key).unwrap().0.check_answer(&recorded).err(),
            Some(Refusal::Key)
        );
    }

    #[test]
    fn no_byte_of_a_greeting_can_be_changed() {
        let key = Key::random();
        let (_, greeting) = Caller::greet(&key).unwrap();
        for place in 0..GREETING_BYTES {
            let mut damaged = greeting;
            damaged[place] ^= 1;
            assert!(answer(&key, LEASE, &damaged).is_err(), "byte {place}");
        }
    }
}
