//! The secret that a driver and its agents share.

use std::fs::OpenOptions;
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    secret: [u8; 32],
    single_use: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error(
        "there is no key file {0}; a driver started with --listen makes it. Copy it to this \
         machine with `scp -p`, or name it with --key-file"
    )]
    Absent(PathBuf),
    #[error("cannot use the key file {0}: {1}")]
    Io(PathBuf, io::Error),
    #[error("the key file {0} belongs to another user, who could join the run; use your own")]
    Foreign(PathBuf),
    #[error("the key file {0} has mode {1:04o}, so others may use it; run `chmod 600 {0}`")]
    Exposed(PathBuf, u32),
    #[error("{0} is not a key file, which holds 64 hexadecimal digits")]
    Malformed(PathBuf),
}

impl Key {
    /// A key for one driver process, which listens before anybody learns the key.
    pub fn random() -> Self {
        Self { secret: rand::random(), single_use: true }
    }

    pub fn read(path: &Path) -> Result<Self, KeyError> {
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => KeyError::Absent(path.into()),
            _ => KeyError::Io(path.into(), error),
        };
        // Without O_NONBLOCK, opening a named pipe would hang.
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let file = file.map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        if !metadata.is_file() {
            return Err(KeyError::Malformed(path.into()));
        }
        if metadata.uid() != nix::unistd::geteuid().as_raw() {
            return Err(KeyError::Foreign(path.into()));
        }
        if metadata.mode() & 0o077 != 0 {
            return Err(KeyError::Exposed(path.into(), metadata.mode() & 0o7777));
        }
        let mut text = Vec::new();
        file.take(256).read_to_end(&mut text).map_err(failed)?;
        let mut secret = [0; 32];
        hex::decode_to_slice(text.trim_ascii(), &mut secret)
            .map_err(|_| KeyError::Malformed(path.into()))?;
        Ok(Self { secret, single_use: false })
    }

    /// Reads the file, after making it if it is absent.
    pub fn create(path: &Path) -> Result<Self, KeyError> {
        if !path.exists() {
            match write_new(path) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(KeyError::Io(path.into(), error));
                }
                _ => {}
            }
        }
        Self::read(path)
    }

    /// The same key, for agents that end with the driver process which now listens.
    pub fn for_this_driver(&self) -> Self {
        Self { single_use: true, ..*self }
    }

    /// A name that only holders of the key can predict, and that reveals nothing about the key.
    pub fn derive_name(&self, purpose: &str) -> String {
        hex::encode(&blake3::derive_key(purpose, &self.secret)[..16])
    }

    pub(super) fn secret(&self) -> &[u8; 32] {
        &self.secret
    }

    /// Whether a closed port means that the key's driver has exited and will not return.
    pub(super) fn is_single_use(&self) -> bool {
        self.single_use
    }
}

/// The file appears whole and with mode 0600, or not at all.
fn write_new(path: &Path) -> io::Result<()> {
    let directory = path.parent().filter(|parent| *parent != Path::new(""));
    let directory = directory.unwrap_or(Path::new("."));
    std::fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    writeln!(file, "{}", hex::encode(Key::random().secret))?;
    file.persist_noclobber(path)?;
    Ok(())
}

impl std::fmt::Debug for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Key(..)")
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_key_file_is_made_once_and_private() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("new/key");
        assert!(matches!(Key::read(&path), Err(KeyError::Absent(_))));
        let key = Key::create(&path).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
        assert_eq!(Key::create(&path).unwrap(), key);
        assert_ne!(Key::create(&directory.path().join("other")).unwrap(), key);
    }

    #[test]
    fn unsafe_and_malformed_key_files_are_refused() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("key");
        Key::create(&path).unwrap();
        fs::write(&path, "hunter2").unwrap();
        assert!(matches!(Key::read(&path), Err(KeyError::Malformed(_))));
        assert!(matches!(Key::read(directory.path()), Err(KeyError::Malformed(_))));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
        assert!(matches!(Key::read(&path), Err(KeyError::Exposed(_, 0o640))));
    }
}
