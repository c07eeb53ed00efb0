//! What a kernel's results depend on outside its spec and sources, for a run that resumes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::dependencies::content_digest;
use super::reach::{Explorer, Purpose};
use super::toolchain::Toolchain;
use super::write_sources;
use crate::spec::{Digest, Spec};

const HEADER_EXTENSIONS: [&str; 12] =
    ["h", "hh", "hpp", "hxx", "cuh", "inc", "inl", "def", "c", "cpp", "cu", "cl"];
const MOST_LISTED: usize = 50_000;

#[derive(Default)]
pub struct Inputs {
    /// Headers, libraries and other files that did not come with the system or with NVRTC.
    pub files: Vec<PathBuf>,
    /// All else, by names for people.
    pub digests: BTreeMap<String, Digest>,
}

/// Options that hold a parameter are left out, so that adding a value repeats nothing. The nodes
/// report the files that those options name: see `ReportedFiles`.
pub fn inputs(spec: &Spec) -> Inputs {
    let mut inputs = found_by_compiler(spec);
    inputs.files.extend_from_slice(spec.options_files());
    for file in spec.embedded_files() {
        if file.name.starts_with('/') {
            inputs.files.push(file.name.clone().into());
        } else {
            let name = format!("embedded file {}", file.name);
            inputs.digests.insert(name, Digest::of_bytes(&file.bytes));
        }
    }
    inputs
}

/// Empty if this machine has no compiler for the spec.
fn found_by_compiler(spec: &Spec) -> Inputs {
    let Ok(toolchain) = Toolchain::find(spec.backend) else { return Inputs::default() };
    let Ok(root) = tempfile::tempdir() else { return Inputs::default() };
    if write_sources(spec, root.path()).is_err() {
        return Inputs::default();
    }
    let (mains, options) = spec.fixed_build();
    let mut explorer = Explorer::new(root.path(), Purpose::Words);
    let (mut found, mut digests) = (IndexSet::new(), BTreeMap::new());
    for main in mains {
        let reach = explorer.reach_of(&toolchain, main, &options);
        found.extend(reach.outside.iter().cloned());
        for directory in &reach.open_directories {
            let name = format!("headers in {}", directory.display());
            digests.insert(name, Digest::of(&headers_below(directory)));
        }
    }
    let libraries = toolchain.libraries(&options, root.path());
    found.extend(libraries.into_iter().filter(|path| path.is_absolute()));

    let (installed, files): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|path| toolchain.installs(path));
    // By content alone, since nodes may have them at different paths.
    let installed: Vec<_> = installed.iter().map(|path| content_digest(path)).collect();
    // A header's place in this list tells whether it hides another of the same name.
    let names = files.iter().map(|path| path.strip_prefix(&spec.directory).unwrap_or(path));
    let names: Vec<_> = names.map(Path::to_string_lossy).collect();
    digests.extend([
        ("system headers or libraries".into(), Digest::of(&installed)),
        ("which headers and libraries are found".into(), Digest::of(&names)),
        ("compiler settings".into(), toolchain.settings()),
    ]);
    Inputs { files, digests }
}

/// Other files are left out, since the directory may also hold the run's own output.
fn headers_below(directory: &Path) -> Vec<Digest> {
    let (mut pending, mut digests) = (vec![directory.to_owned()], Vec::new());
    while let Some(directory) = pending.pop().filter(|_| digests.len() < MOST_LISTED) {
        let mut entries: Vec<_> = fs::read_dir(directory).into_iter().flatten().flatten().collect();
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(path);
            } else if HEADER_EXTENSIONS.iter().any(|end| path.extension() == Some(end.as_ref())) {
                let name = entry.file_name().to_string_lossy().into_owned();
                digests.push(Digest::of(&(name, content_digest(&path))));
            }
        }
    }
    digests
}
