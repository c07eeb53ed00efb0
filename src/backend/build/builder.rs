//! What a compiler process does with a request: looks in the cache, or compiles and fills it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustc_hash::FxHashSet;
use tempfile::TempDir;

use super::cache::{Cache, Entry};
use super::dependencies::Contents;
use super::reach::{Explorer, Purpose, Reach};
use super::toolchain::Toolchain;
use super::{Artifact, BuildError, inject, nvrtc, opencl};
use crate::spec::{BackendKind, Digest, Recipe, SourceFile};
use crate::task::Target;

/// Raise it when the same recipe would no longer give the same entry in the cache.
const GENERATION: u32 = 5;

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
    /// The files that the spec's reader found embedded. Not every assembler reports them.
    embedded: Vec<PathBuf>,
    contents: Contents,
    /// All that `files_read` has held.
    noted: FxHashSet<PathBuf>,
    files_read: Vec<PathBuf>,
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
            explorer: Explorer::new(source_dir, Purpose::Digest),
            embedded: Vec::new(),
            contents: Contents::default(),
            noted: FxHashSet::default(),
            files_read: Vec::new(),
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

    pub fn watch_embedded(&mut self, names: impl IntoIterator<Item = PathBuf>) {
        self.embedded.extend(names);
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
        self.choose_nvrtc(target)?;
        self.explorer.forget_if_changed();
        let reach = self.explorer.reach(&self.toolchain, recipe);
        let version = (GENERATION, env!("CARGO_PKG_VERSION"));
        let key = reach.digest.map(|files| {
            Digest::of(&(version, self.backend, files, &self.embedded, recipe, target))
        });
        self.note(reach.outside.iter());
        if self.backend == BackendKind::OpenCl && opencl::is_left_to_worker() {
            let (sources, root, scratch) = (&self.sources[..], &self.root, self.scratch.path());
            let job = Job { recipe, target, reach: &reach, sources, root, scratch, shields: None };
            return Ok((opencl::for_worker(&job)?, false));
        }
        if let Toolchain::Nvrtc(nvrtc) = self.toolchain {
            self.warn(nvrtc::architecture_warning(&recipe.options, target, &nvrtc.architectures));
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
            Some(Ok(Some(entry))) if self.is_current(&entry) => {
                self.note(entry.dependencies.iter().map(|(path, _)| path));
                return match entry.product {
                    Ok(artifact) => Ok((artifact, true)),
                    Err(log) => Err(BuildError::Rejected { log, lasting: true }),
                };
            }
            Some(Err(warning)) => self.warn(Some(warning)),
            Some(Ok(_)) | None => {}
        }
        let (began, mut read) =
            (SystemTime::now(), [&self.embedded[..], &reach.libraries].concat());
        let outcome = self.compile_around_clashes(recipe, target, &reach, &mut read);
        let read = self.beyond_key(read, &reach);
        self.note(read.iter());
        let product = match &outcome {
            Ok(artifact) => Some(Ok(artifact.clone())),
            Err(BuildError::Rejected { log, lasting: true }) => Some(Err(log.clone())),
            Err(_) => None,
        };
        // A file that was edited meanwhile would leave a binary under the other text's digest.
        let dependencies = self.digests(read, began).filter(|_| !self.explorer.forget_if_changed());
        if let (Some(cache), Some(key), Some(product), Some(dependencies)) =
            (&mut self.cache, key, product, dependencies)
        {
            let stored = cache.put(key, &Entry { dependencies, product });
            self.warn(stored.err());
        }
        outcome.map(|artifact| (artifact, false))
    }

    fn choose_nvrtc(&mut self, target: &Target) -> Result<(), BuildError> {
        let Toolchain::Nvrtc(last) = self.toolchain else { return Ok(()) };
        let chosen = nvrtc::Nvrtc::for_target(target)?;
        if chosen.path != last.path {
            self.toolchain = Toolchain::Nvrtc(chosen);
            self.explorer = Explorer::new(&self.root, Purpose::Digest);
            // The driver knows only the version of the first choice.
            self.note([&chosen.path].into_iter());
        }
        Ok(())
    }

    fn is_current(&mut self, entry: &Entry) -> bool {
        let mut dependencies = entry.dependencies.iter();
        dependencies.all(|(path, then)| self.contents.of(&self.root.join(path)) == *then)
    }

    /// Drops our own temporary files, and the headers that the cache's key covers.
    fn beyond_key(&self, mut read: Vec<PathBuf>, reach: &Reach) -> Vec<PathBuf> {
        let covered: FxHashSet<_> = reach.outside.iter().collect();
        for path in &mut read {
            *path = path.strip_prefix(&self.root).unwrap_or(path).to_owned();
        }
        read.sort_unstable();
        read.dedup();
        read.retain(|path| {
            !path.starts_with(self.scratch.path())
                && !covered.contains(path)
                && self.root.join(path).is_file()
        });
        read
    }

    /// None if one of the files was written after the build began.
    fn digests(&mut self, read: Vec<PathBuf>, began: SystemTime) -> Option<Vec<(PathBuf, Digest)>> {
        let digests = read.into_iter().map(|name| {
            let path = self.root.join(&name);
            let digest = self.contents.of(&path);
            let written = path.metadata().and_then(|file| file.modified()).ok()?;
            (!(began..=SystemTime::now()).contains(&written)).then_some((name, digest))
        });
        digests.collect()
    }

    fn note<'a>(&mut self, paths: impl Iterator<Item = &'a PathBuf>) {
        for path in paths.filter(|path| path.is_absolute() && path.to_str().is_some()) {
            if !self.noted.contains(path) {
                self.noted.insert(path.clone());
                self.files_read.extend((!self.toolchain.installs(path)).then(|| path.clone()));
            }
        }
    }

    /// The files outside the sources that builds have depended on, each given once. Those of the
    /// system and of NVRTC are left out: `inputs` covers them, and they are many.
    pub fn take_files_read(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.files_read)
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
        read: &mut Vec<PathBuf>,
    ) -> Result<Artifact, BuildError> {
        let clashing = inject::clashing(&recipe.defines, reach);
        let names: Vec<_> = clashing.iter().map(|(name, _)| name.clone()).collect();
        let shields = self.scratch.path().join("shields");
        let (sources, root, scratch) = (&self.sources[..], &self.root, self.scratch.path());
        let job = Job { recipe, target, reach, sources, root, scratch, shields: None };
        if !self.harmful.contains(&names) {
            match self.compile(&job, read) {
                Err(BuildError::Rejected { log, .. })
                    if !names.is_empty() && blames_header(&log) => {}
                outcome => return outcome,
            }
        }
        inject::write_shields(&shields, &clashing, reach).map_err(BuildError::of_scratch)?;
        let artifact = self.compile(&Job { shields: Some(&shields), ..job }, read)?;
        self.harmful.insert(names);
        Ok(artifact)
    }

    fn compile(&self, job: &Job, read: &mut Vec<PathBuf>) -> Result<Artifact, BuildError> {
        let outcome = match &self.toolchain {
            Toolchain::Nvrtc(nvrtc) => nvrtc::compile(nvrtc, job),
            Toolchain::Host(compiler) => compiler.compile(job, read),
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
