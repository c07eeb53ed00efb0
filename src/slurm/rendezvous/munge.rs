//! Encrypts a secret with munge, so that only this user can decrypt it, on any node.

use std::process::Command;
use std::time::Duration;

use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use crate::process::deadline;
use crate::slurm::client;

const ANSWER_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sealed {
    credential: String,
    /// The socket of the munge daemon that Slurm uses, if it is not the default one.
    socket: Option<String>,
}

impl Sealed {
    pub fn new(secret: &[u8]) -> Result<Self, String> {
        let socket = client::configuration().get("AuthInfo").and_then(socket_in);
        let mut munge = command("munge", socket.as_deref());
        // The default cipher is the site's choice, and may be "none".
        munge.args(["--cipher=aes128", &format!("--restrict-uid={}", geteuid())]);
        let answer = deadline::run(&mut munge, &hex::encode(secret), ANSWER_LIMIT);
        match answer.map_err(|error| format!("cannot run munge: {error}"))? {
            answer if answer.success => Ok(Self { credential: answer.stdout, socket }),
            answer => Err(answer.stderr.trim().into()),
        }
    }

    pub fn open(&self) -> Result<Vec<u8>, String> {
        let mut unmunge = command("unmunge", self.socket.as_deref());
        let answer = deadline::run(unmunge.arg("--keys=UID"), &self.credential, ANSWER_LIMIT);
        let answer = answer.map_err(|error| format!("cannot run unmunge: {error}"))?;
        // The exit code is ignored. It is also an error when a second task of the node decodes the
        // credential, or when clocks differ, but then the checked payload is still printed.
        let Some((sender, payload)) = answer.stdout.split_once("\n\n") else {
            return Err(answer.stderr.trim().into());
        };
        if !sender.ends_with(&format!("({})", geteuid())) {
            return Err("another user made the munge credential".into());
        }
        hex::decode(payload.trim()).map_err(|_| "the munge credential holds no key".into())
    }
}

fn command(program: &str, socket: Option<&str>) -> Command {
    let mut command = Command::new(program);
    command.args(socket.map(|path| format!("--socket={path}")));
    command
}

/// `AuthInfo` is a list of options, or in its old form the socket's path alone.
fn socket_in(auth_info: &str) -> Option<String> {
    let mut options = auth_info.split(',').map(|it| it.strip_prefix("socket=").unwrap_or(it));
    options.find(|option| option.starts_with('/')).map(String::from)
}

#[cfg(test)]
mod tests {
    use super::socket_in;

    #[test]
    fn the_socket_is_found_in_either_form_of_auth_info() {
        assert_eq!(socket_in("ttl=60,socket=/run/m.2,cred_expire=9").unwrap(), "/run/m.2");
        assert_eq!(socket_in("/run/m.2").unwrap(), "/run/m.2");
        assert_eq!(socket_in("(null)"), None);
    }
}
