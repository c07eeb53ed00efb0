//! What a daemon's logs tell: who attached, and whether the GPU faulted.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};

use super::control::{self, Control};

/// Takes what the daemon prints.
pub const OUTPUT: &str = "daemon.log";
const SERVER: &str = "server.log";
const TAIL_LINES: usize = 4;

impl Control {
    /// The present end of the server's log.
    pub fn log_mark(&self) -> u64 {
        fs::metadata(control::logs(&self.directory).join(SERVER)).map_or(0, |file| file.len())
    }

    /// Whether a client has hit a fatal GPU fault, which all the other clients then share.
    pub fn faulted_since(&self, mark: u64) -> bool {
        self.read_log(SERVER, mark).to_ascii_lowercase().contains("fatal gpu error")
    }

    /// The processes that have attached. Old drivers do not log them.
    pub fn attached_since(&self, mark: u64) -> Vec<u32> {
        self.read_log(SERVER, mark).lines().filter_map(attaching_client).collect()
    }

    /// The last lines of each log, for a message.
    pub fn log_tail(&self) -> String {
        let tail = |name: &str| {
            let lines: Vec<_> = self.read_log(name, 0).lines().map(str::to_owned).collect();
            lines[lines.len().saturating_sub(TAIL_LINES)..].to_vec()
        };
        [OUTPUT, "control.log", SERVER].map(tail).concat().join("; ")
    }

    fn read_log(&self, name: &str, from: u64) -> String {
        let mut bytes = Vec::new();
        if let Ok(mut file) = File::open(control::logs(&self.directory).join(name)) {
            let _ = file.seek(SeekFrom::Start(from)).and_then(|_| file.read_to_end(&mut bytes));
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

fn attaching_client(line: &str) -> Option<u32> {
    let (pid, rest) = line.split_once("Status of client {")?.1.split_once(',')?;
    rest.contains(" is ACTIVE").then(|| pid.trim_start_matches("PID: ").parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::attaching_client;

    #[test]
    fn clients_are_read_as_old_and_new_drivers_write_them() {
        let line =
            |client: &str, state: &str| format!("[Server 7] Status of client {client} is {state}");
        assert_eq!(attaching_client(&line("{1024, 1}", "ACTIVE")), Some(1024));
        assert_eq!(attaching_client(&line("{PID: 99, Context: 1}", "ACTIVE")), Some(99));
        assert_eq!(attaching_client(&line("{1024, 1}", "INACTIVE")), None);
    }
}
