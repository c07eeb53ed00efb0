//! Handles a build request: reads the binary from the cache, or compiles and stores it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustc_hash::FxHashSet;
use tempfile::TempDir;

use super::cache::{Cache, Entry};
use super::compiler::Compilation;
use super::dependencies::Contents;
use super::included::IncludedFiles;
use super::scanner::{IncludeScanner, Purpose};
use super::{Artifact, BuildError, Compiler, inject};
use crate::backend;
use crate::spec::{BackendKind, Recipe, SourceFile};
use crate::task::{Digest, Target};

/// Part of every cache key. Increase it when the same recipe would give a different cache entry.
const GENERATION: u32 = 5;

pub struct Builder {
    backend: BackendKind,
    compiler: Box<dyn Compiler>,
    sources: Vec<SourceFile>,
    root: PathBuf,
    scratch: TempDir,
    scanner: IncludeScanner,
    /// The files that the spec's reader found embedded. Not every assembler reports them.
    embedded: Vec<PathBuf>,
    contents: Contents,
    /// Every path that has been considered for `files_read`, so that none is reported twice.
    noted: FxHashSet<PathBuf>,
    files_read: Vec<PathBuf>,
    cache: Option<Cache>,
    /// Sets of defines that have broken a system header. Later builds hide them from the start.
    known_clashes: FxHashSet<Vec<String>>,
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
            compiler: backend::of(backend).compiler()?,
            sources,
            root: source_dir.to_owned(),
            scratch: scratch.map_err(BuildError::of_scratch)?,
            scanner: IncludeScanner::new(source_dir, Purpose::Digest),
            embedded: Vec::new(),
            contents: Contents::default(),
            noted: FxHashSet::default(),
            files_read: Vec::new(),
            cache: None,
            known_clashes: FxHashSet::default(),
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

    /// Changes to the sources' directory. Compilers then see the same path in every run, so
    /// `__FILE__` cannot make equal binaries differ.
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
        self.select_compiler(target)?;
        self.scanner.forget_if_changed();
        let included = self.scanner.included_by(&*self.compiler, recipe);
        let version = (GENERATION, env!("CARGO_PKG_VERSION"));
        let key = included.digest.map(|files| {
            Digest::of(&(version, self.backend, files, &self.embedded, recipe, target))
        });
        self.note(included.outside.iter());
        let compilation = self.compilation(recipe, target, &included);
        if let Some(artifact) = self.compiler.leave_to_worker(&compilation)? {
            return Ok((artifact, false));
        }
        self.warn(self.compiler.check_options(&recipe.options, target));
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
            (SystemTime::now(), [&self.embedded[..], &included.libraries].concat());
        let outcome = self.compile_around_clashes(recipe, target, &included, &mut read);
        let read = self.not_in_key(read, &included);
        self.note(read.iter());
        let product = match &outcome {
            Ok(artifact) => Some(Ok(artifact.clone())),
            Err(BuildError::Rejected { log, lasting: true }) => Some(Err(log.clone())),
            Err(_) => None,
        };
        // If a file was edited during the build, the binary would be stored under the wrong digest.
        let dependencies = self.digests(read, began).filter(|_| !self.scanner.forget_if_changed());
        if let (Some(cache), Some(key), Some(product), Some(dependencies)) =
            (&mut self.cache, key, product, dependencies)
        {
            let stored = cache.put(key, &Entry { dependencies, product });
            self.warn(stored.err());
        }
        outcome.map(|artifact| (artifact, false))
    }

    fn compilation<'a>(
        &'a self,
        recipe: &'a Recipe,
        target: &'a Target,
        included: &'a IncludedFiles,
    ) -> Compilation<'a> {
        let (sources, root, scratch) = (&self.sources[..], &self.root, self.scratch.path());
        Compilation { recipe, target, included, sources, root, scratch, wrapper_dir: None }
    }

    fn select_compiler(&mut self, target: &Target) -> Result<(), BuildError> {
        if let Some(path) = self.compiler.select_for(target)? {
            self.scanner = IncludeScanner::new(&self.root, Purpose::Digest);
            // The journal has only the first choice's version, so report this one as a file.
            self.note([&path].into_iter());
        }
        Ok(())
    }

    fn is_current(&mut self, entry: &Entry) -> bool {
        let mut dependencies = entry.dependencies.iter();
        dependencies.all(|(path, then)| self.contents.of(&self.root.join(path)) == *then)
    }

    /// Drops our own temporary files, and the headers that the cache's key covers.
    fn not_in_key(&self, mut read: Vec<PathBuf>, included: &IncludedFiles) -> Vec<PathBuf> {
        let covered: FxHashSet<_> = included.outside.iter().collect();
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
                self.files_read.extend((!self.compiler.installs(path)).then(|| path.clone()));
            }
        }
    }

    /// The files outside the sources that builds have read. Each is returned once. Files of the
    /// system and of the compiler are left out, because they are many and `inputs` covers them.
    pub fn take_files_read(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.files_read)
    }

    /// Each warning is returned once.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// Trims the cache. Call it after the request has been answered.
    pub fn tidy(&mut self) {
        self.cache.iter_mut().for_each(Cache::tidy);
    }

    /// A header may need a define, so defines are hidden only after a build has failed with them.
    fn compile_around_clashes(
        &mut self,
        recipe: &Recipe,
        target: &Target,
        included: &IncludedFiles,
        read: &mut Vec<PathBuf>,
    ) -> Result<Artifact, BuildError> {
        let clashing = inject::clashing(&recipe.defines, included);
        let names: Vec<_> = clashing.iter().map(|(name, _)| name.clone()).collect();
        let wrapper_dir = self.scratch.path().join("wrappers");
        let compilation = self.compilation(recipe, target, included);
        if !self.known_clashes.contains(&names) {
            match self.compile(&compilation, read) {
                Err(BuildError::Rejected { log, .. })
                    if !names.is_empty() && is_in_system_header(&log) => {}
                outcome => return outcome,
            }
        }
        inject::write_wrappers(&wrapper_dir, &clashing, included)
            .map_err(BuildError::of_scratch)?;
        let artifact =
            self.compile(&Compilation { wrapper_dir: Some(&wrapper_dir), ..compilation }, read)?;
        self.known_clashes.insert(names);
        Ok(artifact)
    }

    fn compile(
        &self,
        compilation: &Compilation,
        read: &mut Vec<PathBuf>,
    ) -> Result<Artifact, BuildError> {
        self.compiler.compile(compilation, read).map_err(|error| match error {
            BuildError::Rejected { log, lasting } => {
                let without =
                    |log: String, path: &Path| log.replace(&format!("{}/", path.display()), "");
                BuildError::Rejected {
                    log: without(without(log, compilation.root), compilation.scratch),
                    lasting,
                }
            }
            unable => unable,
        })
    }

    fn warn(&mut self, warning: Option<String>) {
        self.warnings.extend(warning.filter(|warning| self.warned.insert(warning.clone())));
    }
}

/// Logs name the user's files by relative paths, and all others by absolute ones.
fn is_in_system_header(log: &str) -> bool {
    log.lines().any(|line| line.starts_with('/') || line.contains("from /"))
}
