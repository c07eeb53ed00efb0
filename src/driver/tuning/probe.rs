//! Ends a run early when nothing compiles.
//!
//! The first configurations may be the only invalid ones, so a series of failures only starts a
//! probe: random configurations from the whole space are compiled. If one compiles, the run
//! continues.

use std::collections::BTreeSet;

use rand::SeedableRng;

use crate::driver::task_source::{FreeResources, PendingTask};
use crate::journal::Entry;
use crate::space::Space;
use crate::task::{Config, Outcome, Trial, Work};

const FAILURES_BEFORE_PROBING: usize = 4;
const PROBES: usize = 32;

#[derive(Debug, Default)]
pub struct BuildProbe {
    something_compiled: bool,
    failures: usize,
    /// The number of restored results. It seeds the probe, so that a rerun tries other
    /// configurations.
    restored: u64,
    first_log: Option<String>,
    probing: Option<Probing>,
}

#[derive(Debug)]
struct Probing {
    waiting: Vec<Trial>,
    awaited: usize,
    count: usize,
}

impl Probing {
    fn of(trial: &Trial, space: &Space, seed: u64) -> Self {
        let mut random = rand_pcg::Pcg64::seed_from_u64(seed);
        let mut configs = BTreeSet::<Config>::new();
        for _ in 0..20 * PROBES {
            if configs.len() < PROBES {
                configs.insert(space.sample(&mut random));
            }
        }
        let waiting: Vec<Trial> =
            configs.into_iter().map(|config| Trial { config, ..trial.clone() }).collect();
        Self { count: waiting.len(), waiting, awaited: 0 }
    }
}

impl BuildProbe {
    pub fn restore(&mut self, outcome: Outcome) {
        self.restored += 1;
        self.note(outcome);
    }

    fn note(&mut self, outcome: Outcome) {
        self.something_compiled |= outcome != Outcome::CompileFailed;
    }

    /// `probe` is the trial and its space, where configurations can be compiled on their own.
    pub fn observe(
        &mut self,
        entry: &Entry,
        search_is_over: bool,
        probe: Option<(&Trial, &Space)>,
    ) {
        self.note(entry.outcome);
        if self.something_compiled || search_is_over {
            self.probing = None;
            return;
        }
        self.failures += 1;
        self.first_log = self.first_log.take().or_else(|| entry.message.clone());
        self.probing = self.probing.take().or_else(|| match probe {
            Some((trial, space)) if self.failures >= FAILURES_BEFORE_PROBING => {
                Some(Probing::of(trial, space, self.restored))
            }
            None if self.failures >= PROBES => {
                Some(Probing { waiting: Vec::new(), awaited: 0, count: PROBES })
            }
            _ => None,
        });
    }

    pub fn is_probing(&self) -> bool {
        self.probing.is_some()
    }

    pub fn next_probe(&mut self, free: &FreeResources<'_>, tag: usize) -> Option<PendingTask> {
        let (probing, target) = (self.probing.as_mut()?, free.target?.clone());
        let trial = probing.waiting.pop()?;
        probing.awaited += 1;
        Some(PendingTask::new(Work::Build { trial, target, sm_count: None, ship: false }, tag))
    }

    pub fn put_back(&mut self, task: PendingTask) {
        if let (Some(probing), Work::Build { trial, .. }) = (&mut self.probing, task.work) {
            probing.awaited = probing.awaited.saturating_sub(1);
            probing.waiting.push(trial);
        }
    }

    pub fn probed(&mut self, outcome: Outcome) {
        self.note(outcome);
        self.probing = self.probing.take().filter(|_| !self.something_compiled);
        if let Some(probing) = &mut self.probing {
            probing.awaited = probing.awaited.saturating_sub(1);
        }
    }

    pub fn verdict(&self) -> Option<String> {
        let probing = self.probing.as_ref().filter(|p| p.waiting.is_empty() && p.awaited == 0)?;
        Some(format!(
            "none of {} configurations compiles, so the run stops here. The first failed with:\n{}",
            probing.count,
            self.first_log.as_deref().unwrap_or("no message").trim_end()
        ))
    }
}
