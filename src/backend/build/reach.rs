//! Every file that a compilation may read: the ground of both the cache's key and visibility.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::dependencies::{read_small, stamp};
use super::scan::{self, Scan};
use super::toolchain::{Surroundings, Toolchain};
use crate::spec::{Digest, Recipe};

const MOST_LISTED_FILES: usize = 200_000;
/// Options may hold parameters, and so may differ for every configuration.
const MOST_REMEMBERED: usize = 256;

#[derive(Debug, Default)]
pub struct Reach {
    /// Of the compiler and all the files; none where they cannot all be known.
    pub digest: Option<Digest>,
    /// The source may read text that is not in these files.
    pub is_open: bool,
    pub own: Vec<Arc<Scan>>,
    pub system: Vec<Arc<Scan>>,
    /// The system headers that the user's files include themselves.
    pub system_headers: Vec<String>,
    /// Options that the environment adds to the recipe's.
    pub implied_options: Vec<String>,
    /// The files that are not among the sources.
    pub outside: Vec<PathBuf>,
    /// The directories that options name, if a macro may name any header in them.
    pub open_directories: Vec<PathBuf>,
    /// What the linker and the loader find. Sought only for a digest.
    pub libraries: Vec<PathBuf>,
}

/// Digests can mean linking and listing whole directories, so they are made only where needed.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Words,
    Digest,
}

impl Reach {
    pub fn files(&self) -> impl Iterator<Item = &Scan> {
        self.own.iter().chain(&self.system).map(Arc::as_ref)
    }

    pub fn own_files_mention(&self, word: &str) -> bool {
        self.own.iter().any(|file| file.words.contains(word))
    }
}

/// Finds reaches, reading each file once.
pub struct Explorer {
    root: PathBuf,
    purpose: Purpose,
    /// Each with the file's stamp from just before it was read.
    scans: FxHashMap<PathBuf, (Digest, Option<Arc<Scan>>)>,
    surroundings: FxHashMap<Vec<String>, Option<Arc<Surroundings>>>,
    reaches: FxHashMap<(String, Vec<String>), Arc<Reach>>,
}

impl Explorer {
    pub fn new(source_dir: &Path, purpose: Purpose) -> Self {
        Self {
            purpose,
            root: source_dir.canonicalize().unwrap_or_else(|_| source_dir.to_owned()),
            scans: FxHashMap::default(),
            surroundings: FxHashMap::default(),
            reaches: FxHashMap::default(),
        }
    }

    pub fn reach(&mut self, toolchain: &Toolchain, recipe: &Recipe) -> Arc<Reach> {
        self.reach_of(toolchain, &recipe.main, &recipe.options)
    }

    pub fn reach_of(
        &mut self,
        toolchain: &Toolchain,
        main: &str,
        options: &[String],
    ) -> Arc<Reach> {
        let options: Vec<_> = options.iter().filter(|o| may_name_files(o)).cloned().collect();
        let key = (main.to_owned(), options);
        if let Some(reach) = self.reaches.get(&key) {
            return reach.clone();
        }
        if self.reaches.len() >= MOST_REMEMBERED {
            self.reaches.clear();
            self.surroundings.clear();
        }
        let surroundings = self.surroundings.entry(key.1.clone());
        let surroundings = surroundings
            .or_insert_with(|| toolchain.surroundings(&key.1, &self.root).map(Arc::new));
        let mut reach = match surroundings.clone() {
            Some(surroundings) => self.explore(&key.0, &key.1, &surroundings),
            None => Reach {
                digest: None,
                is_open: true,
                ..self.explore(&key.0, &key.1, &Surroundings::default())
            },
        };
        if self.purpose == Purpose::Digest {
            reach.libraries = toolchain.libraries(&key.1, &self.root);
            // Their contents are checked with the other files that a build reports.
            let names: Vec<_> = reach.libraries.iter().map(|p| p.to_string_lossy()).collect();
            reach.digest = reach.digest.map(|files| Digest::of(&(files, names)));
        }
        let reach = Arc::new(reach);
        self.reaches.insert(key, reach.clone());
        reach
    }

    /// Whether a file has changed since it was read. If so, all that was found is forgotten.
    pub fn forget_if_changed(&mut self) -> bool {
        let changed = self.scans.iter().any(|(path, (then, _))| stamp(path) != *then);
        if changed {
            self.scans.clear();
            self.reaches.clear();
        }
        changed
    }

    fn explore(&mut self, main: &str, options: &[String], around: &Surroundings) -> Reach {
        let options = self.with_files_of_options([options, &around.implied_options].concat());
        let named: Vec<_> = options.iter().flat_map(|option| paths_in(option)).collect();
        let mut directories: Vec<_> = named.iter().map(|name| self.root.join(name)).collect();
        directories.retain(|directory| directory.is_dir());
        let named_directories = directories.clone();
        directories.extend(around.include_dirs.iter().cloned());

        let mut reach =
            Reach { implied_options: around.implied_options.clone(), ..Reach::default() };
        let mut hasher = blake3::Hasher::new();
        hasher.update(&around.identity.0);
        let mut seen = FxHashSet::default();
        // A name is sought in the directories once, but beside every file that includes it.
        let mut searched = FxHashSet::default();
        let mut lists_directories = false;
        let mut pending: Vec<_> =
            named.iter().map(|name| (self.root.clone(), name.to_string())).collect();
        pending.push((self.root.clone(), main.to_owned()));
        while let Some((beside, name)) = pending.pop() {
            let from_user = beside.starts_with(&self.root);
            // Every match counts, as `#include_next` can reach those that come later.
            let elsewhere =
                if searched.insert((from_user, name.clone())) { &directories[..] } else { &[] };
            for (position, directory) in [&beside].into_iter().chain(elsewhere).enumerate() {
                let found = directory.join(&name);
                // Opening a pipe or a device could block for ever.
                if !found.is_file() {
                    continue;
                }
                let Some(parent) = found.parent().and_then(|p| p.canonicalize().ok()) else {
                    continue;
                };
                let path = parent.join(found.file_name().unwrap_or_default());
                let is_own = path.starts_with(&self.root);
                let scan = self.scan(&path);
                let content = scan.as_ref().map_or_else(|| stamp(&path), |scan| scan.digest);
                hasher.update(&Digest::of(&(&name, position, content)).0);
                if from_user && !is_own {
                    reach.system_headers.push(name.clone());
                }
                if !seen.insert(path.clone()) {
                    continue;
                }
                let is_in_named = || {
                    let mut named = named_directories.iter().filter_map(|d| d.canonicalize().ok());
                    named.any(|directory| path.starts_with(directory))
                };
                let computes_include = scan.as_ref().is_some_and(|scan| scan.computes_include);
                if computes_include && (is_own || is_in_named()) {
                    let outside = named_directories.iter().filter(|d| !d.starts_with(&self.root));
                    reach.open_directories = outside.cloned().collect();
                }
                reach.outside.extend((!is_own).then_some(path));
                let Some(scan) = scan else { continue };
                pending.extend(scan.includes.iter().map(|name| (parent.clone(), name.clone())));
                reach.is_open |= is_own && scan.computes_include;
                lists_directories |= scan.computes_include;
                (if is_own { &mut reach.own } else { &mut reach.system }).push(scan);
            }
        }
        reach.is_open |= options.iter().any(|option| reads_more_options(option));
        let is_known = self.purpose == Purpose::Digest
            && !reach.is_open
            && (!lists_directories || self.list(&directories, &mut hasher));
        reach.digest = is_known.then(|| hasher.finalize().into());
        // Listing makes a digest possible, but does not tell which words the compiler will read.
        reach.is_open |= lists_directories;
        reach
    }

    /// The spec's reader has replaced the files that `options` names itself. These are the ones
    /// that `CC`, a parameter or an option for another tool names.
    fn with_files_of_options(&self, mut options: Vec<String>) -> Vec<String> {
        let (mut read, mut next) = (FxHashSet::default(), 0);
        while let Some(option) = options.get(next).cloned() {
            let names = option.split(',').filter_map(|part| part.strip_prefix('@'));
            for name in names.filter(|name| read.insert(name.to_string())) {
                let text = read_small(&self.root.join(name)).unwrap_or_default();
                options.extend(shlex::split(&String::from_utf8_lossy(&text)).unwrap_or_default());
            }
            next += 1;
        }
        options
    }

    fn scan(&mut self, path: &Path) -> Option<Arc<Scan>> {
        let read = || Some(Arc::new(Scan::of(&read_small(path)?)));
        self.scans.entry(path.to_owned()).or_insert_with(|| (stamp(path), read())).1.clone()
    }

    /// Hashes all that a library's computed include could name. False if there is too much.
    fn list(&mut self, directories: &[PathBuf], hasher: &mut blake3::Hasher) -> bool {
        let mut pending = [std::slice::from_ref(&self.root), directories].concat();
        let mut seen = FxHashSet::default();
        while let Some(path) = pending.pop() {
            let Ok(path) = path.canonicalize() else { continue };
            if !seen.insert(path.clone()) {
                continue;
            } else if seen.len() > MOST_LISTED_FILES {
                return false;
            } else if let Ok(entries) = fs::read_dir(&path) {
                let mut entries: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
                entries.sort();
                pending.extend(entries);
            } else {
                // The sources are written anew for each run, so their dates say nothing.
                let own = path.starts_with(&self.root).then(|| self.scan(&path)).flatten();
                hasher.update(path.file_name().unwrap_or_default().as_encoded_bytes());
                hasher.update(&own.map_or_else(|| stamp(&path), |scan| scan.digest).0);
            }
        }
        true
    }
}

/// False for the options that parameters usually go into, which then share one reach.
fn may_name_files(option: &str) -> bool {
    let ends_in_number =
        option.rsplit_once('=').is_some_and(|(_, value)| value.parse::<f64>().is_ok());
    let is_switch = option.starts_with("-f") && !option.contains('=');
    let is_attached =
        option.len() > 2 && ["-D", "-U", "-O"].iter().any(|flag| option.starts_with(flag));
    !(is_switch
        || is_attached
        || (option.starts_with('-') && option != "--param" && ends_in_number))
}

fn reads_more_options(option: &str) -> bool {
    option.split(',').any(|part| part.starts_with('@'))
        || scan::words(option).any(|word| word == "optf" || word == "specs")
        || option.contains("options-file")
}

/// Every part of an option that could be a file or a directory.
fn paths_in(option: &str) -> Vec<&str> {
    const ATTACHED: [&str; 7] =
        ["@", "-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros"];
    let whole = [option].into_iter().chain(option.split_once('=').map(|(_, value)| value));
    let parts = whole.chain(option.split(['=', ',', ' ']));
    let mut paths: Vec<_> = parts
        .map(|part| ATTACHED.iter().find_map(|flag| part.strip_prefix(flag)).unwrap_or(part))
        .filter(|part| !part.is_empty() && !part.starts_with('-'))
        .collect();
    paths.dedup();
    paths
}
