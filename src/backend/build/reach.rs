//! Every file that a compilation may read: the ground of both the cache's key and visibility.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::scan::{self, Scan};
use super::toolchain::{Surroundings, Toolchain};
use crate::spec::{Digest, Recipe};

/// Larger files, which are libraries and not headers, are known by their size and date.
const LARGEST_SCANNED: u64 = 16 << 20;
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
    /// Digests can mean listing whole directories, so they are made only where needed.
    makes_digests: bool,
    /// Each with the file's stamp from just before it was read.
    scans: FxHashMap<PathBuf, (Digest, Option<Arc<Scan>>)>,
    surroundings: FxHashMap<Vec<String>, Option<Arc<Surroundings>>>,
    reaches: FxHashMap<(String, Vec<String>), Arc<Reach>>,
}

impl Explorer {
    pub fn new(source_dir: &Path, makes_digests: bool) -> Self {
        Self {
            makes_digests,
            root: source_dir.canonicalize().unwrap_or_else(|_| source_dir.to_owned()),
            scans: FxHashMap::default(),
            surroundings: FxHashMap::default(),
            reaches: FxHashMap::default(),
        }
    }

    pub fn reach(&mut self, toolchain: &Toolchain, recipe: &Recipe) -> Arc<Reach> {
        let options: Vec<_> =
            recipe.options.iter().filter(|o| may_name_files(o)).cloned().collect();
        let key = (recipe.main.clone(), options);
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
        let reach = Arc::new(match surroundings.clone() {
            Some(surroundings) => self.explore(&key.0, &key.1, &surroundings),
            None => Reach {
                digest: None,
                is_open: true,
                ..self.explore(&key.0, &[], &Surroundings::default())
            },
        });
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
        let options = [options, &around.implied_options].concat();
        let named: Vec<_> = options.iter().flat_map(|option| paths_in(option)).collect();
        let mut directories: Vec<_> = named.iter().map(|name| self.root.join(name)).collect();
        directories.retain(|directory| directory.is_dir());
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
                let Some(scan) = scan.filter(|_| seen.insert(path)) else { continue };
                pending.extend(scan.includes.iter().map(|name| (parent.clone(), name.clone())));
                reach.is_open |= is_own && scan.computes_include;
                lists_directories |= scan.computes_include;
                (if is_own { &mut reach.own } else { &mut reach.system }).push(scan);
            }
        }
        reach.is_open |= options.iter().any(|option| reads_more_options(option));
        let is_known = self.makes_digests
            && !reach.is_open
            && (!lists_directories || self.list(&directories, &mut hasher));
        reach.digest = is_known.then(|| hasher.finalize().into());
        // Listing makes a digest possible, but does not tell which words the compiler will read.
        reach.is_open |= lists_directories;
        reach
    }

    fn scan(&mut self, path: &Path) -> Option<Arc<Scan>> {
        let read = || {
            fs::metadata(path).ok().filter(|file| file.len() <= LARGEST_SCANNED)?;
            Some(Arc::new(Scan::of(&fs::read(path).ok()?)))
        };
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

/// Stands for the content of a file that is not worth reading.
pub fn stamp(path: &Path) -> Digest {
    Digest::of(&fs::metadata(path).ok().map(|file| (file.len(), file.mtime(), file.mtime_nsec())))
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
    option.starts_with('@')
        || scan::words(option).any(|word| word == "optf" || word == "specs")
        || option.contains("options-file")
}

/// Every part of an option that could be a file or a directory.
fn paths_in(option: &str) -> Vec<&str> {
    const ATTACHED: [&str; 6] = ["-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros"];
    let whole = [option].into_iter().chain(option.split_once('=').map(|(_, value)| value));
    let parts = whole.chain(option.split(['=', ',', ' ']));
    let mut paths: Vec<_> = parts
        .map(|part| ATTACHED.iter().find_map(|flag| part.strip_prefix(flag)).unwrap_or(part))
        .filter(|part| !part.is_empty() && !part.starts_with('-'))
        .collect();
    paths.dedup();
    paths
}
