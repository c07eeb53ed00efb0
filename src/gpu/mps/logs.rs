//! Reads a daemon's log to learn which clients attached and whether the GPU faulted.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use super::control::{self, Control};

const TAIL_BYTES: u64 = 4096;
const TAIL_LINES: usize = 6;

impl Control {
    /// Opens the file for the daemon's output. In the foreground, the daemon and its server print
    /// their log. This is the file to which a server in the background would write.
    pub(super) fn open_log(&self) -> io::Result<File> {
        File::options().create(true).append(true).open(self.log_path())
    }

    /// The current length of the log, to pass as `mark` later.
    pub fn log_mark(&self) -> u64 {
        fs::metadata(self.log_path()).map_or(0, |file| file.len())
    }

    /// Whether a client has hit a fatal GPU fault, which all the other clients then share. The
    /// client that the log names need not be the one at fault.
    pub fn faulted_since(&self, mark: u64) -> bool {
        self.read_log(mark).to_ascii_lowercase().contains("fatal gpu error")
    }

    /// The processes that have attached. Old drivers do not log them.
    pub fn attached_since(&self, mark: u64) -> Vec<u32> {
        self.read_log(mark).lines().filter_map(attaching_client).collect()
    }

    /// The last lines, for a message.
    pub fn log_tail(&self) -> String {
        let text = self.read_log(self.log_mark().saturating_sub(TAIL_BYTES));
        let lines: Vec<_> = text.lines().collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("; ")
    }

    fn log_path(&self) -> PathBuf {
        control::logs(&self.directory).join("server.log")
    }

    fn read_log(&self, from: u64) -> String {
        let mut bytes = Vec::new();
        if let Ok(mut file) = File::open(self.log_path()) {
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
        assert_eq!(attaching_client(&line("{PID: 99, Context ID: 1}", "ACTIVE")), Some(99));
        assert_eq!(attaching_client(&line("{1024, 1}", "INACTIVE")), None);
    }
}
