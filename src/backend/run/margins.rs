//! Learns how far one launch can be from a configuration's final time.
//!
//! That depends on the device, its clocks and the kernel, so it is measured in each run. Some trials
//! are controls: they are chosen before their first launch, and sampled whatever it shows. Their
//! first launches are therefore a fair sample of all first launches.

use std::collections::VecDeque;

use crate::task::{Effort, Measurement};

/// The chance that a launch is further from the final time than its margin.
const RISK: f64 = 0.02;
const FIRST_CONTROLS: usize = 3;
/// Later controls may take this share of the kernel time.
const CONTROL_SHARE: f64 = 0.05;
/// A trial that was cut short with fewer samples does not show what its final time is.
const FEWEST_SAMPLES: usize = 3;
/// Older errors are forgotten, so that the margins follow a device whose noise changes.
const REMEMBERED: usize = 4096;

/// How many ms a launch may be from the final time. A time, and not a ratio, covers both fixed
/// costs, such as rising clocks, and proportional noise: no control is much faster than the best.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Margins {
    pub first_launch: f64,
    pub sample: f64,
}

/// What one device's trials at one problem size have shown.
#[derive(Debug, Default)]
pub struct MarginModel {
    first_launches: Errors,
    samples: Errors,
    controls: usize,
    control_ms: f64,
    total_ms: f64,
}

impl MarginModel {
    /// The margins for the next trial. A control gets none.
    pub fn margins(&self, effort: Effort) -> Option<Margins> {
        let is_due = self.control_ms < CONTROL_SHARE * self.total_ms;
        if self.controls < FIRST_CONTROLS || (is_due && effort != Effort::Careful) {
            return None;
        }
        let sample = self.samples.bound()?;
        // Whatever disturbs a sample can disturb a first launch too, and there are more samples.
        let first_launch = self.first_launches.bound().map_or(f64::INFINITY, |it| it.max(sample));
        Some(Margins { first_launch, sample })
    }

    /// Takes the result of the trial for which `margins` was last called.
    pub fn learn(&mut self, effort: Effort, measurement: &Measurement) {
        let (Effort::Screen { may_cut_short: true, .. }, Some(time)) = (effort, measurement.time)
        else {
            return;
        };
        let is_control = self.margins(effort).is_none();
        let sampled: f64 = measurement.samples.iter().sum();
        self.total_ms += sampled + measurement.warm_up.unwrap_or(0.0);
        self.control_ms += if is_control { sampled } else { 0.0 };
        if measurement.cut_short && measurement.samples.len() < FEWEST_SAMPLES {
            return;
        }
        measurement.samples.iter().for_each(|ms| self.samples.add((ms - time).abs()));
        if is_control {
            self.controls += 1;
            measurement.warm_up.iter().for_each(|ms| self.first_launches.add((ms - time).abs()));
        }
    }
}

/// The latest distances between a launch and its final time, in ms.
#[derive(Debug, Default)]
struct Errors {
    oldest_first: VecDeque<f64>,
    ascending: Vec<f64>,
}

impl Errors {
    fn add(&mut self, error: f64) {
        self.oldest_first.push_back(error);
        self.ascending.insert(self.ascending.partition_point(|&other| other < error), error);
        if self.oldest_first.len() > REMEMBERED
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.ascending.remove(self.ascending.partition_point(|&other| other < oldest));
        }
    }

    /// The error that the next one exceeds with a chance of `RISK`. Whatever their distribution,
    /// the next exceeds the k-th largest of n with a chance of k / (n + 1).
    fn bound(&self) -> Option<f64> {
        let count = self.ascending.len();
        match (RISK * (count + 1) as f64) as usize {
            0 => Some(self.ascending.last()? * widening(count)),
            rank => Some(self.ascending[count - rank]),
        }
    }
}

/// With too few errors for that, their tail is taken to be exponential. Returns the multiple of
/// the largest that the next one then exceeds with a chance of `RISK`.
fn widening(count: usize) -> f64 {
    let chance = |factor: f64| (1..=count).map(|k| k as f64 / (k as f64 + factor)).product::<f64>();
    let mut factors = (10..500).map(|tenths| f64::from(tenths) / 10.0);
    factors.find(|&factor| chance(factor) <= RISK).unwrap_or(1.0 / RISK)
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::seq::SliceRandom;
    use rand_distr::{Distribution, Exp1, StandardNormal};
    use rand_pcg::Pcg64;

    use super::*;
    use crate::backend::run::{Sampler, Step};

    const SEARCHES: u32 = 300;
    const CONFIGURATIONS: usize = 73;

    fn normal(random: &mut Pcg64) -> f64 {
        StandardNormal.sample(random)
    }

    fn exponential(random: &mut Pcg64) -> f64 {
        Exp1.sample(random)
    }

    /// Searches among kernels of 30 ms and more. `launch` gets a true time and a launch's number.
    /// Returns the share of the searches that dropped the best, and the launches for each kernel.
    fn search(launch: impl Fn(f64, i32, &mut Pcg64) -> f64) -> (f64, f64) {
        let random = &mut Pcg64::seed_from_u64(1);
        let (mut lost, mut launches) = (0, 0);
        for _ in 0..SEARCHES {
            let mut truths = vec![30.0];
            truths.extend((1..CONFIGURATIONS).map(|_| 31.0 + 7.5 * exponential(random)));
            truths.shuffle(random);
            let (mut model, mut best_time) = (MarginModel::default(), None::<f64>);
            for truth in truths {
                let effort = Effort::Screen { may_cut_short: true, best_time };
                let mut sampler = Sampler::new(None, effort).with_margins(model.margins(effort));
                let (mut step, mut number) = (sampler.warm_up(launch(truth, 0, random)), 1);
                while step == Step::More {
                    step = sampler.add(launch(truth, number, random));
                    number += 1;
                }
                let measurement = sampler.finish();
                model.learn(effort, &measurement);
                let is_behind = best_time.is_some() && measurement.time > best_time;
                lost += u32::from(truth == 30.0 && measurement.cut_short && is_behind);
                launches += number;
                best_time = best_time.into_iter().chain(measurement.time).reduce(f64::min);
            }
        }
        let searches = f64::from(SEARCHES);
        (f64::from(lost) / searches, f64::from(launches) / searches / CONFIGURATIONS as f64)
    }

    #[test]
    fn on_a_quiet_device_most_configurations_are_launched_once() {
        let (lost, launches) = search(|ms, _, random| ms * (1.0 + 0.001 * normal(random)));
        assert!(lost == 0.0 && launches < 1.4, "lost {lost}, with {launches} launches");
    }

    #[test]
    fn noise_and_warm_ups_lose_the_best_no_more_often_than_stated() {
        let jitter = |random: &mut Pcg64| 1.0 + 0.003 * normal(random);
        let results = [
            ("noise of 5%", search(|ms, _, random| ms * (0.05 * normal(random)).exp())),
            ("delays", search(|ms, _, random| ms + exponential(random))),
            (
                "rising clocks",
                search(|ms, number, random| ms * (jitter(random) + 3.0 * 0.4_f64.powi(number))),
            ),
            (
                "compiling in the first launch",
                search(|ms, number, random| match number {
                    0 => ms + 100.0 * exponential(random),
                    _ => ms * jitter(random),
                }),
            ),
            (
                "one launch in fifty is disturbed",
                search(|ms, _, random| {
                    ms * jitter(random) * if exponential(random) > 3.9 { 1.5 } else { 1.0 }
                }),
            ),
        ];
        // The allowance is two standard errors of a share from this many searches.
        let limit = RISK + 2.0 * (RISK / f64::from(SEARCHES)).sqrt();
        assert!(results.iter().all(|(_, (lost, _))| *lost <= limit), "{results:?}");
    }

    #[test]
    fn the_bound_forgets_old_errors() {
        let mut errors = Errors::default();
        (0..REMEMBERED).for_each(|_| errors.add(9.0));
        (0..REMEMBERED).for_each(|_| errors.add(1.0));
        assert_eq!((errors.bound(), errors.ascending.len()), (Some(1.0), REMEMBERED));
    }
}
