//! What a compiler process does with a request: looks in the cache, or compiles and fills it.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;
use tempfile::TempDir;

use super::cache::Cache;
use super::reach::{Explorer, Reach};
use super::toolchain::Toolchain;
use super::{Artifact, BuildError, inject, nvrtc, opencl};
use crate::spec::{BackendKind, Digest, Recipe, SourceFile};
use crate::task::Target;

/// Raise it when the same recipe would no longer give the same `Artifact`.
const GENERATION: u32 = 3;

/// One compilation.
pub struct Job<'a> {
    pub recipe: &'a Recipe,
    pub target: &'a Target,
    pub reach: &'a Reach,
    pub sources: &'a [SourceFile],
    /// Holds the sources.
    pub root: &'a Path,
    pub scratch: &'a Path,
    /// To be searched before the system's headers.
    pub shields: Option<&'a Path>,
}

pub struct Builder {
    backend: BackendKind,
    toolchain: Toolchain,
    sources: Vec<SourceFile>,
    root: PathBuf,
    scratch: TempDir,
    explorer: Explorer,
    cache: Option<Cache>,
    /// The names that have broken a system header, and are hidden from the start.
    harmful: FxHashSet<Vec<String>>,
    warned: FxHashSet<String>,
    warnings: Vec<String>,
}

impl Builder {
    pub fn new(
        backend: BackendKind,
        sources: Vec<SourceFile>,
        source_dir: &Path,
        scratch_dir: &Path,
    ) -> Result<Self, BuildError> {
        let scratch =
            std::fs::create_dir_all(scratch_dir).and_then(|()| tempfile::tempdir_in(scratch_dir));
        Ok(Self {
            backend,
            toolchain: Toolchain::find(backend)?,
            sources,
            root: source_dir.to_owned(),
            scratch: scratch.map_err(BuildError::of_scratch)?,
            explorer: Explorer::new(source_dir, true),
            cache: None,
            harmful: FxHashSet::default(),
            warned: FxHashSet::default(),
            warnings: Vec::new(),
        })
    }

    pub fn use_cache(&mut self, directory: &Path, limit_bytes: u64) {
        let directory = std::path::absolute(directory).unwrap_or_else(|_| directory.to_owned());
        self.cache = Some(Cache::new(directory, limit_bytes));
    }

    /// Makes the sources' directory this process's own. Compilers then know it by a name that is
    /// the same in every run, and `__FILE__` cannot make equal binaries differ.
    pub fn enter_sources(&mut self) -> Result<(), BuildError> {
        std::env::set_current_dir(&self.root).map_err(BuildError::of_scratch)?;
        let alias = Path::new("/proc/self/cwd");
        if alias.is_dir() {
            self.root = alias.to_owned();
        }
        Ok(())
    }

    /// The binary, and whether it came from the cache.
    pub fn build(
        &mut self,
        recipe: &Recipe,
        target: &Target,
    ) -> Result<(Artifact, bool), BuildError> {
        self.explorer.forget_if_changed();
        let reach = self.explorer.reach(&self.toolchain, recipe);
        let version = (GENERATION, env!("CARGO_PKG_VERSION"));
        let key =
            reach.digest.map(|files| Digest::of(&(version, self.backend, files, recipe, target)));
        if let Toolchain::Nvrtc(_) = self.toolchain {
            self.warn(nvrtc::architecture_warning(&recipe.options, target));
        }
        if key.is_none() && self.cache.is_some() {
            self.warn(Some(format!(
                "the binaries of {} are not cached, as the files that it reads cannot be known: a \
                 macro names an included file, options come from a file, or the compiler does not \
                 list its include directories",
                recipe.main
            )));
        }
        match self.cache.as_ref().zip(key).map(|(cache, key)| cache.get(key)) {
            Some(Ok(Some(Ok(artifact)))) => return Ok((artifact, true)),
            Some(Ok(Some(Err(log)))) => return Err(BuildError::Rejected { log, lasting: true }),
            Some(Err(warning)) => self.warn(Some(warning)),
            Some(Ok(None)) | None => {}
        }
        let outcome = self.compile_around_clashes(recipe, target, &reach);
        let entry = match &outcome {
            Ok(artifact) => Some(Ok(artifact.clone())),
            Err(BuildError::Rejected { log, lasting: true }) => Some(Err(log.clone())),
            Err(_) => None,
        };
        // A header that was edited meanwhile would leave a binary under the old text's key.
        let entry = entry.filter(|_| !self.explorer.forget_if_changed());
        if let (Some(cache), Some(key), Some(entry)) = (&mut self.cache, key, entry) {
            let stored = cache.put(key, &entry);
            self.warn(stored.err());
        }
        outcome.map(|artifact| (artifact, false))
    }

    /// Each is given once.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// Work that can wait until a request has been answered.
    pub fn tidy(&mut self) {
        self.cache.iter_mut().for_each(Cache::tidy);
    }

    /// A header may be meant to read a define, so names are hidden only once they have done harm.
    fn compile_around_clashes(
        &mut self,
        recipe: &Recipe,
        target: &Target,
        reach: &Reach,
    ) -> Result<Artifact, BuildError> {
        let clashing = inject::clashing(&recipe.defines, reach);
        let names: Vec<_> = clashing.iter().map(|(name, _)| name.clone()).collect();
        let shields = self.scratch.path().join("shields");
        let (sources, root, scratch) = (&self.sources[..], &self.root, self.scratch.path());
        let job = Job { recipe, target, reach, sources, root, scratch, shields: None };
        if !self.harmful.contains(&names) {
            match self.compile(&job) {
                Err(BuildError::Rejected { log, .. })
                    if !names.is_empty() && blames_header(&log) => {}
                outcome => return outcome,
            }
        }
        inject::write_shields(&shields, &clashing, reach).map_err(BuildError::of_scratch)?;
        let artifact = self.compile(&Job { shields: Some(&shields), ..job })?;
        self.harmful.insert(names);
        Ok(artifact)
    }

    fn compile(&self, job: &Job) -> Result<Artifact, BuildError> {
        let outcome = match &self.toolchain {
            Toolchain::Nvrtc(nvrtc) => nvrtc::compile(nvrtc, job),
            Toolchain::Host(compiler) => compiler.compile(job),
            Toolchain::OpenCl => opencl::compile(job),
        };
        outcome.map_err(|error| match error {
            BuildError::Rejected { log, lasting } => {
                let without =
                    |log: String, path: &Path| log.replace(&format!("{}/", path.display()), "");
                BuildError::Rejected { log: without(without(log, job.root), job.scratch), lasting }
            }
            unable => unable,
        })
    }

    fn warn(&mut self, warning: Option<String>) {
        self.warnings.extend(warning.filter(|warning| self.warned.insert(warning.clone())));
    }
}

/// Logs name the user's files by relative paths, and all others by absolute ones.
fn blames_header(log: &str) -> bool {
    log.lines().any(|line| line.starts_with('/') || line.contains("from /"))
}
