//! Handles a build request: reads the binary from the cache, or compiles and stores it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustc_hash::{FxHashMap, FxHashSet};
use tempfile::TempDir;

use super::cache::{Cache, Entry};
use super::clashes::{Attempt, Hiding};
use super::compiler::Compilation;
use super::dependencies::Contents;
use super::included::IncludedFiles;
use super::scanner::{IncludeScanner, Purpose};
use super::{Artifact, BuildError, Compiler};
use crate::backend;
use crate::spec::{BackendKind, Recipe, SourceFile, Spec};
use crate::task::{Digest, Target};

/// Part of every cache key. Increase it when the same recipe would give a different cache entry.
const GENERATION: u32 = 7;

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
    /// The hiding that builds have needed. Later builds of the same source start with it.
    hidings: FxHashMap<String, Hiding>,
    front_end_only: bool,
    keeps_texts: bool,
    warned: FxHashSet<String>,
    warnings: Vec<String>,
}

impl Builder {
    /// `source_dir` must hold the spec's sources.
    pub fn for_spec(
        spec: &Spec,
        source_dir: &Path,
        scratch_dir: &Path,
    ) -> Result<Self, BuildError> {
        Ok(Self {
            sources: spec.sources.clone(),
            embedded: spec.embedded_files().iter().map(|file| file.name.clone().into()).collect(),
            ..Self::new(spec.backend, backend::compiler_for(spec)?, source_dir, scratch_dir)?
        })
    }

    pub fn new(
        backend: BackendKind,
        compiler: Box<dyn Compiler>,
        source_dir: &Path,
        scratch_dir: &Path,
    ) -> Result<Self, BuildError> {
        let scratch =
            std::fs::create_dir_all(scratch_dir).and_then(|()| tempfile::tempdir_in(scratch_dir));
        Ok(Self {
            backend,
            compiler,
            sources: Vec::new(),
            root: source_dir.to_owned(),
            scratch: scratch.map_err(BuildError::of_scratch)?,
            scanner: IncludeScanner::new(source_dir, Purpose::Digest),
            embedded: Vec::new(),
            contents: Contents::default(),
            noted: FxHashSet::default(),
            files_read: Vec::new(),
            cache: None,
            hidings: FxHashMap::default(),
            front_end_only: false,
            keeps_texts: false,
            warned: FxHashSet::default(),
            warnings: Vec::new(),
        })
    }

    pub fn use_cache(&mut self, directory: &Path, limit_bytes: u64) {
        let directory = std::path::absolute(directory).unwrap_or_else(|_| directory.to_owned());
        self.cache = Some(Cache::new(directory, limit_bytes));
    }

    /// Looks only for errors in the source. The binaries cannot run.
    pub fn stop_after_front_end(&mut self) {
        self.front_end_only = true;
    }

    /// Keeps each artifact's `texts`. A cache entry has none, so do not use a cache.
    pub fn keep_texts(&mut self) {
        self.keeps_texts = true;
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
        let version = (GENERATION, env!("CARGO_PKG_VERSION"), self.front_end_only);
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
        let (wrapper_dir, front_end_only) = (None, self.front_end_only);
        Compilation {
            recipe,
            target,
            included,
            sources,
            root,
            scratch,
            wrapper_dir,
            front_end_only,
            is_one_of_many: !(front_end_only || self.keeps_texts),
        }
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
        let wrapper_dir = self.scratch.path().join("wrappers");
        let mut hiding = self.hidings.get(&recipe.main).copied().unwrap_or_default();
        let mut attempt = hiding.attempt(recipe, included);
        loop {
            let mut compilation = self.compilation(&attempt.recipe, target, included);
            if !attempt.hidden.is_empty() {
                attempt.write_wrappers(&wrapper_dir, included).map_err(BuildError::of_scratch)?;
                compilation.wrapper_dir = Some(&wrapper_dir);
            }
            let outcome = self.compile(&compilation, read);
            let Err(BuildError::Rejected { log, .. }) = &outcome else {
                self.hidings.insert(recipe.main.clone(), hiding);
                return outcome;
            };
            let later = Hiding::ALL.into_iter().filter(|&other| other > hiding);
            let mut later = later.map(|other| (other, other.attempt(recipe, included)));
            let may_cure = |(_, next): &(Hiding, Attempt)| next.may_cure(&attempt, log);
            let Some(next) = later.find(may_cure) else { return outcome };
            (hiding, attempt) = next;
        }
    }

    fn compile(
        &self,
        compilation: &Compilation,
        read: &mut Vec<PathBuf>,
    ) -> Result<Artifact, BuildError> {
        let prefixes =
            [compilation.root, compilation.scratch].map(|it| format!("{}/", it.display()));
        let relative = |text: &str| text.replace(&prefixes[0], "").replace(&prefixes[1], "");
        let mut artifact =
            self.compiler.compile(compilation, read).map_err(|error| match error {
                BuildError::Rejected { log, lasting } => {
                    BuildError::Rejected { log: relative(&log), lasting }
                }
                unable => unable,
            })?;
        let mut texts = std::mem::take(&mut artifact.texts);
        if self.keeps_texts {
            add_texts_below(compilation.scratch, "sources", &mut texts);
            artifact.texts =
                texts.into_iter().map(|(name, text)| (name, relative(&text))).collect();
        }
        Ok(artifact)
    }

    fn warn(&mut self, warning: Option<String>) {
        self.warnings.extend(warning.filter(|warning| self.warned.insert(warning.clone())));
    }
}

/// Adds the text files that the compiler left in this directory, under the path `name`.
fn add_texts_below(directory: &Path, name: &str, texts: &mut Vec<(String, String)>) {
    for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
        let name = format!("{name}/{}", entry.file_name().to_string_lossy());
        add_texts_below(&entry.path(), &name, texts);
        texts.extend(std::fs::read_to_string(entry.path()).ok().map(|text| (name, text)));
    }
}
