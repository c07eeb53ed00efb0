//! Turns a recipe into a binary.
//!
//! A `Builder` looks in the `cache`, and else has its `toolchain` compile: `nvrtc`, `host` or
//! `opencl`, each of which gets the parameters through `inject`. `reach` finds every file that a
//! compilation may read, from what `scan` sees in each. That gives the cache its key, and tells
//! `visibility` which parameters cannot change the binary. A cached binary also lists the
//! `dependencies` that the tools reported, and `inputs` tells a resumed run what has changed.

mod artifact;
mod builder;
mod cache;
mod dependencies;
mod host;
mod inject;
mod inputs;
mod nvrtc;
mod opencl;
mod reach;
mod reported;
mod sources;
mod toolchain;
mod visibility;

pub use artifact::{Access, Artifact};
pub use builder::Builder;
pub use cache::default_cache_dir;
pub use host::{HostCompiler, host_target};
pub use inject::is_unroll_factor;
pub use inputs::inputs;
pub use nvrtc::{compile_cuda, find_nvrtc};
pub use opencl::{BUILD_IN_WORKER, source_and_options};
pub use reported::ReportedFiles;
pub use sources::write_sources;
pub use toolchain::toolchain;
pub use visibility::Visibility;

use crate::spec::scan;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum BuildError {
    /// The compiler refused this source. A `lasting` refusal would be given again.
    #[error("{log}")]
    Rejected { log: String, lasting: bool },
    /// The compiler is missing or broken, whatever the source.
    #[error("{0}")]
    Unable(String),
}

impl BuildError {
    /// Keeps a log's beginning, where the first error is.
    pub fn rejected(log: &str, lasting: bool) -> Self {
        const LIMIT: usize = 16 << 10;
        let log = log.trim_end();
        let log = match log.char_indices().nth(LIMIT) {
            Some((end, _)) => format!("{}\n[{} more bytes]", &log[..end], log.len() - end),
            None => log.to_owned(),
        };
        Self::Rejected { log, lasting }
    }

    /// It says nothing of the source, so it is never cached.
    fn out_of_memory(log: &str) -> Self {
        let cure = "ask for more memory (--mem), or run fewer compilers (--compile-jobs)";
        Self::rejected(&format!("error: the compiler ran out of memory; {cure}\n{log}"), false)
    }

    fn of_scratch(error: std::io::Error) -> Self {
        Self::Unable(format!(
            "cannot use the compiler's temporary files: {error}; set TMPDIR to a directory with room"
        ))
    }
}
