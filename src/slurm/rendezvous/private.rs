//! Files that only this user can have written. Others are rejected, because the names are
//! guessable.

use std::fs::{self, Metadata, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::unistd::geteuid;
use tempfile::NamedTempFile;

const MAX_BYTES: u64 = 64 << 10;

pub fn temporary(directory: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix_in(".ktune-slurm-", directory)?;
    file.write_all(content)?;
    Ok(file)
}

pub fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    temporary(path.parent().unwrap_or(&path), content)?.persist(&path)?;
    Ok(())
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = OpenOptions::new().read(true).custom_flags(flags).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || !is_private(&metadata) {
        return Err(io::Error::other("it is not a private file of this user"));
    }
    let mut content = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut content)?;
    Ok(content)
}

pub fn check_directory(path: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    match metadata.is_dir() && is_private(&metadata) {
        true => Ok(()),
        false => Err(io::Error::other("it is not in a private directory of this user")),
    }
}

fn is_private(metadata: &Metadata) -> bool {
    metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o077 == 0
}
