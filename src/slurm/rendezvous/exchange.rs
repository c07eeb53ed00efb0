//! Hands a secret to another rank through a shared directory, without writing it there in the clear.
//!
//! The rank writes a request and rank 0 a reply: the two messages of the Noise handshake `NN`. The
//! reply holds the encrypted secret. The files' owner proves who wrote them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use snow::{Builder, HandshakeState};

use super::private;

const PATTERN: &str = "Noise_NN_25519_ChaChaPoly_BLAKE2s";
const REQUEST: &str = "request-";
const REPLY: &str = "reply-";
const MAX_MESSAGE_BYTES: usize = 1024;

pub struct Request {
    rank: u32,
    handshake: HandshakeState,
    message: Vec<u8>,
    written_in: BTreeSet<PathBuf>,
}

impl Request {
    pub fn new(rank: u32) -> Result<Self, snow::Error> {
        let mut handshake = Builder::new(PATTERN.parse()?).build_initiator()?;
        let message = write_message(&mut handshake, &[])?;
        Ok(Self { rank, handshake, message, written_in: BTreeSet::new() })
    }

    /// Writes the request if rank 0 has made this directory, and gives the secret once it is there.
    pub fn poll(&mut self, directory: &Path) -> io::Result<Vec<u8>> {
        private::check_directory(directory)?;
        if !self.written_in.contains(directory) {
            private::write(&directory.join(format!("{REQUEST}{}", self.rank)), &self.message)?;
            self.written_in.insert(directory.into());
        }
        // Listing the directory refreshes the NFS cache.
        let _ = fs::read_dir(directory).map(|mut entries| entries.next());
        let reply = private::read(&directory.join(format!("{REPLY}{}", self.rank)))?;
        let mut secret = vec![0; MAX_MESSAGE_BYTES];
        let length = self.handshake.read_message(&reply, &mut secret).map_err(io::Error::other)?;
        secret.truncate(length);
        Ok(secret)
    }

    pub fn was_written(&self) -> bool {
        !self.written_in.is_empty()
    }
}

/// Replies to each request in the directory, and removes it.
pub fn answer_requests(directory: &Path, secret: &[u8]) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let Some(rank) = name.to_str().and_then(|name| name.strip_prefix(REQUEST)) else {
            continue;
        };
        let answered = private::read(&entry.path())
            .and_then(|request| reply(&request, secret).map_err(io::Error::other))
            .and_then(|reply| private::write(&directory.join(format!("{REPLY}{rank}")), &reply))
            .and_then(|()| fs::remove_file(entry.path()));
        if let Err(error) = answered {
            tracing::debug!("cannot answer {}: {error}", entry.path().display());
        }
    }
}

fn reply(request: &[u8], secret: &[u8]) -> Result<Vec<u8>, snow::Error> {
    let mut handshake = Builder::new(PATTERN.parse()?).build_responder()?;
    handshake.read_message(request, &mut [])?;
    write_message(&mut handshake, secret)
}

fn write_message(handshake: &mut HandshakeState, payload: &[u8]) -> Result<Vec<u8>, snow::Error> {
    let mut message = vec![0; MAX_MESSAGE_BYTES];
    let length = handshake.write_message(payload, &mut message)?;
    message.truncate(length);
    Ok(message)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    const SECRET: &[u8] = b"the key of this run";

    fn set_mode(path: &Path, mode: u32) {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }

    #[test]
    fn only_a_private_request_gets_the_secret_and_no_file_shows_it() {
        let directory = tempfile::tempdir().unwrap();
        let directory = directory.path();
        set_mode(directory, 0o700);
        let mut requests = [1, 2].map(|rank| Request::new(rank).unwrap());
        assert!(requests.iter_mut().all(|request| request.poll(directory).is_err()));
        set_mode(&directory.join("request-2"), 0o666);
        answer_requests(directory, SECRET);
        assert_eq!(requests[0].poll(directory).unwrap(), SECRET);
        assert!(requests[1].poll(directory).is_err());
        let reply = fs::read(directory.join("reply-1")).unwrap();
        assert!(!reply.windows(SECRET.len()).any(|bytes| bytes == SECRET));
    }
}
