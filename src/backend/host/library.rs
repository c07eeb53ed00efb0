//! Loads the shared objects that hold host kernels.

use std::collections::HashSet;
use std::ffi::{CStr, CString, c_int, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::backend::build::Artifact;
use crate::backend::run::Fault;

type Entry = unsafe extern "C" fn(arguments: *mut *mut c_void) -> f32;

pub struct Library {
    entries: Vec<Entry>,
    _handle: libloading::os::unix::Library,
}

impl Library {
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }
}

pub struct Loader {
    /// Begins the path of each library of ours.
    stem: PathBuf,
    loaded: u64,
    pinned: HashSet<CString>,
}

impl Loader {
    pub fn new(scratch_dir: &Path) -> Self {
        let stem = scratch_dir.join(format!("kernel-{}", std::process::id()));
        Self { stem, loaded: 0, pinned: HashSet::new() }
    }

    pub fn load(&mut self, artifact: &Artifact) -> Result<Library, Fault> {
        // The system's loader takes a path that it has seen for the same library.
        self.loaded += 1;
        let path = self.stem.with_extension(format!("{}.so", self.loaded));
        let _image = publish(&artifact.image, &path)
            .map_err(|error| Fault::Unable(format!("cannot create {}: {error}", path.display())))?;
        // SAFETY: this runs the user's initialisers, which is what this process is for.
        let handle = unsafe {
            libloading::os::unix::Library::open(Some(&path), libc::RTLD_NOW | libc::RTLD_LOCAL)
        };
        let _ = std::fs::remove_file(&path);
        let unloadable = |error: libloading::Error| {
            let why =
                std::error::Error::source(&error).map_or(error.to_string(), |it| it.to_string());
            let why = why.replace(&format!("{}: ", path.display()), "");
            Fault::Launch(format!("cannot load the compiled kernel: {why}"))
        };
        let handle = handle.map_err(unloadable)?;
        self.pin_dependencies();
        let entries = artifact.kernels.iter().map(|name| {
            // SAFETY: the compiler generated each of the artifact's kernels with this signature,
            // and the pointer is kept beside its library.
            unsafe { handle.get::<Entry>(name.as_bytes()) }.map(|entry| *entry).map_err(unloadable)
        });
        Ok(Library { entries: entries.collect::<Result<_, _>>()?, _handle: handle })
    }

    /// Keeps the libraries that kernels bring with them. OpenMP's threads outlive a kernel, and
    /// would crash if their code were unloaded with it.
    fn pin_dependencies(&mut self) {
        for name in loaded_libraries() {
            let is_ours = name.as_bytes().starts_with(self.stem.as_os_str().as_bytes());
            if !is_ours && !self.pinned.contains(&name) {
                let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
                // SAFETY: the name ends with a NUL, and with RTLD_NOLOAD no code is run.
                unsafe { libc::dlopen(name.as_ptr(), flags) };
                self.pinned.insert(name);
            }
        }
    }
}

/// Gives an image a path for as long as the file is open. It stays in memory, because clusters
/// often forbid running code from their temporary directories.
fn publish(image: &[u8], path: &Path) -> io::Result<File> {
    let mut file = File::from(memfd_create(c"kernel", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(image)?;
    let _ = std::fs::remove_file(path);
    std::os::unix::fs::symlink(format!("/proc/self/fd/{}", file.as_raw_fd()), path)?;
    Ok(file)
}

fn loaded_libraries() -> Vec<CString> {
    unsafe extern "C" fn note(
        info: *mut libc::dl_phdr_info,
        _: usize,
        names: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record, and the list that it was given below.
        unsafe {
            let name = (*info).dlpi_name;
            if !name.is_null() {
                (*names.cast::<Vec<CString>>()).push(CStr::from_ptr(name).into());
            }
        }
        0
    }
    let mut names = Vec::<CString>::new();
    // SAFETY: the callback treats its last argument as this list, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut names).cast()) };
    names
}
