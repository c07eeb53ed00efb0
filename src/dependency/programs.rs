//! What the build step and the command of a spec depend on, over its configurations.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rand::SeedableRng;
use tempfile::TempDir;

use super::find::{Finder, Observer, is_compiler};
use super::history::EVERY_TASK;
use super::{Dependency, History, Role};
use crate::space::Space;
use crate::spec::{Point, Spec};
use crate::task::{CommandLine, Config};

/// How many configurations are examined, and for how many builds the outputs are compared.
const MOST_SAMPLES: usize = 8192;
const MOST_BUILDS: usize = 128;
const RANDOM_SAMPLES: usize = 16;

pub struct Programs {
    spec: Arc<Spec>,
    spaces: Vec<Arc<Space>>,
    samples: IndexSet<(Config, usize)>,
    finder: Finder,
    /// Contains temporary directories that replace `{build_dir}`.
    scratch: TempDir,
}

/// Where a build step writes, as far as its command line shows.
pub enum Outputs {
    Separate,
    /// Different builds write this file.
    Shared(PathBuf),
    /// Only running the build shows its outputs. These are the two builds that differ the most.
    Unknown(Box<[CommandLine; 2]>),
}

#[derive(Default)]
struct Overlap {
    /// The files that different commands write.
    shared: IndexSet<PathBuf>,
    reused: HashSet<PathBuf>,
    is_opaque: bool,
}

/// Keeps the first mention of each file, but whatever is written is an output.
struct Collector<'a> {
    history: &'a History,
    scratch: &'a Path,
    /// Each with the number of its mentions.
    files: IndexMap<String, (Dependency, usize)>,
}

impl Observer for Collector<'_> {
    fn knows(&self, name: &str) -> bool {
        self.history.knows(name)
    }

    fn wants(&mut self, file: &Dependency) -> bool {
        match self.files.get_mut(&file.name) {
            Some((known, _)) if file.role == Role::Written => known.role = file.role,
            Some((_, mentions)) => *mentions += 1,
            None if !file.path.starts_with(self.scratch) => {
                self.files.insert(file.name.clone(), (file.clone(), 1));
            }
            _ => {}
        }
        false
    }
}

impl Programs {
    pub fn new(spec: &Arc<Spec>, spaces: &[Arc<Space>]) -> io::Result<Self> {
        Ok(Self {
            samples: samples(spec, spaces),
            finder: Finder::new(&spec.directory),
            scratch: tempfile::Builder::new().prefix("ktune-").tempdir()?,
            spec: spec.clone(),
            spaces: spaces.into(),
        })
    }

    /// The files of all sampled configurations, and warnings about tools that could not list
    /// theirs.
    pub fn files(&mut self, history: &History) -> (Vec<Dependency>, BTreeSet<String>) {
        self.finder.restart();
        let builds = self.builds(|_| true);
        let scratch = self.scratch.path();
        let mut collector = Collector { history, scratch, files: IndexMap::new() };
        let mut is_opaque = false;
        for build in &builds {
            is_opaque |= self.finder.of_command(build, &mut collector).is_opaque;
        }
        let of_builds = collector.files.len();
        self.finder.restart();
        for (config, size) in &self.samples {
            if let Ok(line) = self.spec.command(point(config, *size), &scratch.to_string_lossy()) {
                self.finder.of_command(&line, &mut collector);
            }
        }
        let files = collector.files.into_values().enumerate().map(|(at, (file, mentions))| {
            let is_common =
                at >= of_builds && !is_opaque && mentions.is_multiple_of(self.samples.len());
            Dependency { usage: if is_common { EVERY_TASK } else { 0 }, ..file }
        });
        (files.collect(), std::mem::take(&mut self.finder.warnings))
    }

    pub fn outputs(&mut self) -> Outputs {
        let mut builds = self.builds(|(config, size)| self.spaces[*size].contains(config));
        builds.truncate(MOST_BUILDS);
        if builds.len() < 2 {
            return Outputs::Separate;
        }
        let Overlap { shared, is_opaque, .. } = self.overlap(&builds, |_| true);
        if let Some(path) = shared.into_iter().next() {
            return Outputs::Shared(path);
        }
        let distance = |other: &&CommandLine| {
            texts(&builds[0]).zip(texts(other)).filter(|(one, other)| one != other).count()
        };
        match builds[1..].iter().rev().max_by_key(distance).filter(|_| is_opaque) {
            Some(other) => Outputs::Unknown(Box::new([builds[0].clone(), other.clone()])),
            None => Outputs::Separate,
        }
    }

    /// A file that the command itself compiles for each configuration, and whether make would
    /// leave it as an earlier configuration built it.
    pub fn compiled_by_command(&mut self) -> Option<(PathBuf, bool)> {
        let valid =
            self.samples.iter().filter(|(config, size)| self.spaces[*size].contains(config));
        let scratch = self.scratch.path().to_string_lossy();
        let lines = valid.filter_map(|it| self.spec.command(point(&it.0, it.1), &scratch).ok());
        let lines: Vec<_> = lines.take(MOST_BUILDS).collect();
        let compiles = |words: &str| {
            words.split(' ').next().and_then(|it| it.rsplit('/').next()).is_some_and(is_compiler)
        };
        let Overlap { shared, reused, .. } = self.overlap(&lines, compiles);
        let stale = shared.iter().find(|&path| reused.contains(path));
        Some((stale.or(shared.first())?.clone(), stale.is_some()))
    }

    /// Compares what the lines build, counting the commands whose words are wanted.
    fn overlap(&mut self, lines: &[CommandLine], is_wanted: impl Fn(&str) -> bool) -> Overlap {
        let (history, scratch) = (History::default(), self.scratch.path());
        let mut collector = Collector { history: &history, scratch, files: IndexMap::new() };
        let (mut makers, mut overlap) = (HashMap::new(), Overlap::default());
        self.finder.restart();
        for line in lines {
            let found = self.finder.of_command(line, &mut collector);
            overlap.is_opaque |= found.is_opaque;
            overlap.reused.extend(found.reused);
            let mut own = IndexMap::<PathBuf, String>::new();
            for (path, words) in found.products {
                if !path.starts_with(scratch) && is_wanted(&words) {
                    own.entry(path).or_default().push_str(&words);
                }
            }
            for (path, words) in own {
                if makers.insert(path.clone(), words.clone()).is_some_and(|other| other != words) {
                    overlap.shared.insert(path);
                }
            }
        }
        overlap
    }

    /// The distinct builds of some samples. The first ones each have a directory of their own.
    fn builds(&self, is_wanted: impl Fn(&(Config, usize)) -> bool) -> Vec<CommandLine> {
        let mut seen = HashSet::new();
        let build = |(config, size): &(Config, usize)| {
            let line = self.spec.build_command(point(config, *size), "").ok()??;
            seen.insert((line.words, line.environment)).then_some(())?;
            let directory = self.scratch.path().join(seen.len().min(MOST_BUILDS).to_string());
            std::fs::create_dir_all(&directory).ok()?;
            self.spec.build_command(point(config, *size), directory.to_str()?).ok()?
        };
        self.samples.iter().filter(|sample| is_wanted(sample)).filter_map(build).collect()
    }
}

fn point(config: &Config, size: usize) -> Point<'_> {
    Point { config, size, sm_count: None }
}

fn texts(line: &CommandLine) -> impl Iterator<Item = &String> {
    line.words.iter().chain(line.environment.iter().map(|(_, value)| value))
}

/// A limited number of configurations that together name as many files as possible: each value of
/// each parameter, then each combination of the parameters in one word, then all.
fn samples(spec: &Spec, spaces: &[Arc<Space>]) -> IndexSet<(Config, usize)> {
    let mut samples: IndexSet<_> = spaces.iter().map(|space| space.first()).zip(0..).collect();
    let Some((base, _)) = samples.first().cloned() else { return samples };
    let counts: Vec<_> = spec.parameters.iter().map(|it| it.values.len() as u32).collect();
    let other = |at: usize, step: u32| {
        let mut config = base.clone();
        config.0[at] = (config.0[at] + step) % counts[at];
        config
    };
    let steps = counts.iter().copied().max().unwrap_or(0).min(MOST_SAMPLES as u32);
    let mut random = rand_pcg::Pcg64::seed_from_u64(0);
    for step in 1..steps {
        let varying = (0..counts.len()).filter(|&at| step < counts[at]);
        samples.extend(varying.map(|at| (other(at, step), 0)));
        // Restrictions may rule out all of those. The tools are asked only about the first few.
        if step as usize <= RANDOM_SAMPLES {
            samples.insert((spaces[0].sample(&mut random), 0));
        }
    }

    let words = |config: &Config| {
        let command = spec.command(point(config, 0), "").ok();
        let lines =
            command.into_iter().chain(spec.build_command(point(config, 0), "").ok().flatten());
        lines.flat_map(|line| texts(&line).cloned().collect::<Vec<_>>()).collect::<Vec<_>>()
    };
    let usual = words(&base);
    let mut sharing = vec![Vec::new(); usual.len()];
    for at in 0..counts.len() {
        let changed = words(&other(at, 1));
        let places = usual.iter().zip(&changed).zip(&mut sharing);
        places.filter(|((a, b), _)| a != b).for_each(|(_, parameters)| parameters.push(at));
    }
    sharing.push((0..counts.len()).collect());
    for parameters in sharing.iter().filter(|parameters| !parameters.is_empty()) {
        let total =
            parameters.iter().fold(1, |n: usize, &at| n.saturating_mul(counts[at] as usize));
        if total.saturating_mul(spaces.len()) > MOST_SAMPLES / 2 {
            continue;
        }
        for mut number in 0..total as u32 {
            let mut config = base.clone();
            for &at in parameters {
                (config.0[at], number) = (number % counts[at], number / counts[at]);
            }
            samples.extend((0..spaces.len()).map(|size| (config.clone(), size)));
        }
    }
    samples.truncate(MOST_SAMPLES);
    samples
}
