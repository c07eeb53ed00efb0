//! Decides when a kernel has been timed enough, and what its time is. It reads no clock.

use super::margins::Margins;
use crate::task::{CONFIRMATION, Effort, LONG_LAUNCH, Measurement, Outcome, RESOLUTION};

/// Samples within this fraction of each other show that a warm-up is over.
const AGREEMENT: f64 = 0.05;
/// A warmed-up kernel that takes this many times the best time cannot win.
const BEHIND: f64 = 1.10;
/// Sampling stops at once if a launch after the first is this many times slower than the best...
const FAR_BEHIND: f64 = 10.0;
/// ...and takes this long, in ms. Neither a warm-up nor a pause of the process explains that.
const VERY_LONG_LAUNCH: f64 = 100.0;
/// A kernel is not cut short before its samples add up to this many ms.
const MIN_TIME_TO_CUT: f64 = 0.25;
/// A sample is an outlier beyond this many median deviations, unless it is within `AGREEMENT`.
const OUTLIER: f64 = 3.0;
/// An estimate is steady once its relative uncertainty is below this.
const STEADY: f64 = 0.01;
/// A final estimate with a larger relative uncertainty is marked `unsteady`.
const UNSTEADY: f64 = 0.05;

/// Sampling ends after this many samples once they have taken this many ms. A time that is still
/// uncertain then is usually drifting, and only the interleaved rounds of the finals help with that.
const AMPLE: (usize, f64) = (7, 75.0);

/// The limits of sampling for one `Effort`. Times are the sum of the kernel's times, in ms.
struct Limits {
    fewest: usize,
    most: usize,
    shortest: f64,
    longest: f64,
}

const SCREENING: Limits = Limits { fewest: 5, most: 32, shortest: 0.25, longest: 1000.0 };
const CAREFUL: Limits = Limits { fewest: 7, most: 100, shortest: 1.0, longest: 50.0 };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    More,
    Done,
}

#[derive(Debug, Clone)]
pub struct Sampler {
    iterations: Option<u32>,
    effort: Effort,
    margins: Option<Margins>,
    warm_up: Option<f64>,
    samples: Vec<f64>,
    spent: f64,
    cut_short: bool,
}

impl Sampler {
    pub fn new(iterations: Option<u32>, effort: Effort) -> Self {
        Self {
            iterations,
            effort,
            margins: None,
            warm_up: None,
            samples: Vec::new(),
            spent: 0.0,
            cut_short: false,
        }
    }

    /// With margins, sampling can end after one or two launches.
    pub fn with_margins(self, margins: Option<Margins>) -> Self {
        Self { margins, ..self }
    }

    /// Records the first launch. If that is enough, it is the only sample. Otherwise it is not a
    /// sample, but it can confirm a slow one.
    pub fn warm_up(&mut self, ms: f64) -> Step {
        let counts = self.iterations.is_none() && (LONG_LAUNCH..f64::INFINITY).contains(&ms);
        let is_enough = self.margins.filter(|_| counts).is_some_and(|it| match self.effort {
            Effort::Careful => it.first_launch <= RESOLUTION * ms,
            // Beside a short kernel, the driver's set-up may explain all but a very long launch.
            Effort::Screen { best_time: Some(..LONG_LAUNCH), .. } => {
                self.is_beaten(ms, it.first_launch + VERY_LONG_LAUNCH)
            }
            _ => self.is_beaten(ms, it.first_launch),
        });
        if !is_enough {
            self.warm_up = Some(ms);
            return Step::More;
        }
        self.samples.push(ms);
        self.cut_short = self.effort != Effort::Careful;
        Step::Done
    }

    pub fn add(&mut self, ms: f64) -> Step {
        self.samples.push(ms);
        self.spent += ms;
        let done = match self.iterations {
            Some(count) => self.samples.len() >= count as usize,
            None => {
                let (cannot_win, is_enough) = (self.cannot_win(), self.is_enough());
                self.cut_short = cannot_win || (is_enough && self.has_few_samples());
                cannot_win || is_enough
            }
        };
        if done { Step::Done } else { Step::More }
    }

    pub fn finish(self) -> Measurement {
        let Some(estimate) = Estimate::of(warmed_up(&self.samples)) else {
            return Measurement::failure(Outcome::Failed, "no sample was taken");
        };
        if estimate.mean <= 0.0 {
            let why = "its time is 0 ms, which is no measurement: its timer did not run, or is too \
                       coarse for so little work";
            return Measurement::lasting_failure(Outcome::Failed, why);
        }
        let mut measurement = Measurement::new(Outcome::Ok);
        if !self.cut_short && estimate.count >= 3 && estimate.uncertainty > UNSTEADY * estimate.mean
        {
            measurement.doubts.push("unsteady".into());
        }
        measurement.time = Some(estimate.mean);
        measurement.cut_short = self.cut_short;
        measurement.warm_up = self.warm_up;
        measurement.samples = self.samples;
        measurement
    }

    fn cannot_win(&self) -> bool {
        let Effort::Screen { may_cut_short: true, best_time: Some(best) } = self.effort else {
            return false;
        };
        let fastest = self.samples.iter().copied().fold(f64::INFINITY, f64::min);
        let far_behind = fastest > FAR_BEHIND * best && fastest > VERY_LONG_LAUNCH;
        let is_speeding_up =
            self.last_two_launches().is_none_or(|[before, last]| before > last * (1.0 + AGREEMENT));
        // Noise only adds time, so the fastest of several samples is close to the true time.
        let has_several = self.samples.len() >= SCREENING.fewest && self.has_stopped_improving();
        let steadily_behind =
            fastest > BEHIND * best && (self.last_three_agree(AGREEMENT) || has_several);
        let is_beaten = self.margins.is_some_and(|it| self.is_beaten(fastest, it.sample));
        far_behind
            || (self.spent >= MIN_TIME_TO_CUT
                && (steadily_behind || (is_beaten && !is_speeding_up)))
    }

    /// Whether the best so far stands even if this launch was too slow by the whole margin. Short
    /// launches cost little, so they go on unless they are clearly behind.
    fn is_beaten(&self, ms: f64, margin: f64) -> bool {
        let Effort::Screen { may_cut_short: true, best_time: Some(best) } = self.effort else {
            return false;
        };
        ms - margin > best * if ms < LONG_LAUNCH { BEHIND } else { 1.0 - RESOLUTION }
    }

    /// Whether screening ended with under three samples, as for a very slow kernel before any best
    /// exists.
    fn has_few_samples(&self) -> bool {
        matches!(self.effort, Effort::Screen { may_cut_short: true, .. })
            && self.samples.len() < 3
            && !self.has_needed_no_warm_up()
    }

    fn last_three_agree(&self, within: f64) -> bool {
        self.samples.last_chunk::<3>().is_some_and(|last| agree(last, within))
    }

    /// Whether the last three samples are no faster than the fastest before them, within 5%.
    fn has_stopped_improving(&self) -> bool {
        let (before, last) = self.samples.split_at(self.samples.len().saturating_sub(3));
        let fastest = |samples: &[f64]| samples.iter().copied().fold(f64::INFINITY, f64::min);
        fastest(before) <= fastest(last) * (1.0 + AGREEMENT)
    }

    fn last_two_launches(&self) -> Option<[f64; 2]> {
        let first_two = || Some([self.warm_up?, *self.samples.first()?]);
        self.samples.last_chunk().copied().or_else(first_two)
    }

    fn last_two_agree(&self, within: f64) -> bool {
        self.last_two_launches().is_some_and(|last| agree(&last, within))
    }

    /// Whether a kernel with long launches has enough samples. A round needs fewer, because the
    /// finals repeat it if the noise matters.
    fn has_settled(&self) -> bool {
        match self.effort {
            Effort::Careful => self.last_two_agree(RESOLUTION) || self.last_three_agree(AGREEMENT),
            _ => self.last_three_agree(RESOLUTION) || self.has_needed_no_warm_up(),
        }
    }

    /// Whether the first launch was so like two samples that it is as good as a third.
    fn has_needed_no_warm_up(&self) -> bool {
        let (Some(first), &[second, third]) = (self.warm_up, &self.samples[..]) else {
            return false;
        };
        agree(&[first, second, third], CONFIRMATION)
    }

    fn is_enough(&self) -> bool {
        let limits = match self.effort {
            Effort::Screen { .. } | Effort::Check => SCREENING,
            Effort::Careful => CAREFUL,
        };
        let count = self.samples.len();
        let is_long = self.samples.last().is_some_and(|&ms| ms >= LONG_LAUNCH);
        let is_ample = count >= AMPLE.0 && self.spent >= AMPLE.1;
        if count >= limits.most || is_ample || (is_long && self.has_settled()) {
            return true;
        }
        if self.spent >= limits.longest {
            return count >= 3 || self.last_two_agree(AGREEMENT);
        }
        self.spent >= limits.shortest
            && Estimate::of(warmed_up(&self.samples)).is_some_and(|estimate| {
                estimate.count >= limits.fewest && estimate.uncertainty <= STEADY * estimate.mean
            })
    }
}

fn agree(samples: &[f64], within: f64) -> bool {
    let (low, high) = samples
        .iter()
        .fold((f64::INFINITY, 0.0_f64), |(low, high), &ms| (low.min(ms), high.max(ms)));
    high <= low * (1.0 + within)
}

/// Leaves out the leading samples that are clearly slower than the last three all are.
fn warmed_up(samples: &[f64]) -> &[f64] {
    let latest = samples.iter().rev().take(3).copied().fold(0.0, f64::max);
    let cold = samples.iter().take_while(|&&ms| ms > latest * (1.0 + AGREEMENT)).count();
    &samples[cold..]
}

/// The mean of the samples without outliers. A median would also ignore outliers, but would jump
/// between the two times that a short kernel has, with and without a memory refresh.
struct Estimate {
    mean: f64,
    /// Two standard errors.
    uncertainty: f64,
    count: usize,
}

impl Estimate {
    fn of(samples: &[f64]) -> Option<Self> {
        let centre = median(samples.to_vec())?;
        let scatter = median(samples.iter().map(|ms| (ms - centre).abs()).collect())?;
        let threshold = (OUTLIER * scatter).max(AGREEMENT * centre);
        let kept =
            || samples.iter().map(|ms| ms - centre).filter(|offset| offset.abs() <= threshold);
        let count = kept().count();
        let shift = kept().sum::<f64>() / count as f64;
        let squares: f64 = kept().map(|offset| (offset - shift).powi(2)).sum();
        let variance = squares / count.saturating_sub(1).max(1) as f64;
        let uncertainty = 2.0 * (variance / count as f64).sqrt();
        (count > 0).then_some(Self { mean: centre + shift, uncertainty, count })
    }
}

/// With an even count, the lower of the two middle values, because noise only adds time.
fn median(mut numbers: Vec<f64>) -> Option<f64> {
    let middle = numbers.len().checked_sub(1)? / 2;
    Some(*numbers.select_nth_unstable_by(middle, f64::total_cmp).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn against(best: f64) -> Effort {
        Effort::Screen { may_cut_short: true, best_time: Some(best) }
    }

    /// Feeds the times, and then the last one for ever.
    fn sample(iterations: Option<u32>, effort: Effort, times: &[f64]) -> Measurement {
        let mut sampler = Sampler::new(iterations, effort);
        let mut times = times.iter().chain(std::iter::repeat(times.last().unwrap()));
        while sampler.add(*times.next().unwrap()) == Step::More {}
        sampler.finish()
    }

    #[test]
    fn a_steady_contender_takes_few_samples() {
        let measurement = sample(None, against(1.0), &[1.0]);
        assert_eq!((measurement.time, measurement.samples.len()), (Some(1.0), 5));
        assert!(!measurement.cut_short && measurement.doubts.is_empty());
    }

    #[test]
    fn a_steady_loser_is_cut_short_after_three() {
        let measurement = sample(None, against(1.0), &[1.3]);
        assert_eq!((measurement.cut_short, measurement.samples.len()), (true, 3));
    }

    #[test]
    fn a_noisy_loser_is_cut_short_after_five() {
        let measurement = sample(None, against(1.0), &[1.3, 1.9].repeat(20));
        assert_eq!((measurement.cut_short, measurement.samples.len()), (true, 5));
    }

    #[test]
    fn a_very_slow_kernel_is_cut_short_at_once() {
        let measurement = sample(None, against(1.0), &[2000.0]);
        assert_eq!((measurement.cut_short, measurement.samples.len()), (true, 1));
    }

    #[test]
    fn a_slow_warm_up_neither_loses_the_winner_nor_enters_its_time() {
        let measurement = sample(None, against(1.0), &[40.0, 6.0, 4.0, 3.0, 2.0, 1.4, 0.9]);
        assert_eq!((measurement.cut_short, measurement.time), (false, Some(0.9)));
    }

    #[test]
    fn nothing_is_cut_short_unless_slower_is_worse() {
        let effort = Effort::Screen { may_cut_short: false, best_time: Some(1.0) };
        assert!(!sample(None, effort, &[2000.0]).cut_short);
    }

    #[test]
    fn a_fixed_count_is_kept_to() {
        assert_eq!(sample(Some(9), against(1.0), &[2000.0]).samples.len(), 9);
        assert_eq!(sample(Some(1), Effort::Careful, &[1.0]).samples.len(), 1);
    }

    #[test]
    fn an_outlier_does_not_move_the_estimate() {
        assert_eq!(sample(None, against(2.0), &[2.0, 2.0, 9.0, 2.0]).time, Some(2.0));
    }

    #[test]
    fn two_close_times_count_in_proportion() {
        let times = [49.0, 49.0, 49.0, 51.0, 51.0];
        assert_eq!(sample(Some(5), against(49.0), &times).time, Some(49.8));
    }

    #[test]
    fn noise_that_never_settles_is_marked_unsteady() {
        for (fastest, count) in [(0.5, 32), (8.0, 7)] {
            let times = Vec::from_iter((0..40).map(|at| fastest * f64::from(1 + at % 4)));
            let Measurement { samples, doubts, .. } = sample(None, against(fastest), &times);
            assert_eq!((samples.len(), doubts), (count, vec!["unsteady".into()]));
        }
    }

    #[test]
    fn a_careful_round_lasts_a_millisecond_for_a_fast_kernel() {
        assert_eq!(sample(None, Effort::Careful, &[0.0625]).samples.len(), 16);
        assert_eq!(sample(None, Effort::Careful, &[0.005]).samples.len(), 100);
    }

    #[test]
    fn a_long_launch_that_its_warm_up_confirms_is_not_repeated() {
        let effort = Effort::Screen { may_cut_short: true, best_time: None };
        let mut sampler = Sampler::new(None, effort);
        sampler.warm_up(2010.0);
        assert_eq!(sampler.add(2000.0), Step::Done);
        assert!(sampler.finish().cut_short);
    }

    /// The launches that a kernel gets when a launch may be 0.2 ms from its final time.
    fn launches(effort: Effort, times: &[f64]) -> usize {
        let margins = Margins { first_launch: 0.2, sample: 0.2 };
        let mut sampler = Sampler::new(None, effort).with_margins(Some(margins));
        let mut times = times.iter().chain(std::iter::repeat(times.last().unwrap()));
        if sampler.warm_up(*times.next().unwrap()) == Step::Done {
            return 1;
        }
        2 + times.take_while(|&&ms| sampler.add(ms) == Step::More).count()
    }

    #[test]
    fn a_long_kernel_is_launched_again_only_if_it_may_be_a_hundredth_faster_than_the_best() {
        let counts = [60.0, 30.0, 29.8].map(|ms| launches(against(30.0), &[ms]));
        assert_eq!((counts, launches(Effort::Careful, &[30.0])), ([1, 1, 3], 1));
        assert_eq!(launches(against(30.0), &[29.8, 29.6]), 4);
    }

    #[test]
    fn a_short_kernel_is_not_dropped_by_the_drivers_set_up_or_while_it_speeds_up() {
        assert_eq!([5.0, 100.0, 110.0].map(|ms| launches(against(1.0), &[ms])), [2, 2, 1]);
        assert_eq!(launches(against(1.0), &[5.0, 4.0, 3.0, 2.0]), 5);
    }

    #[test]
    fn a_time_of_zero_is_a_failure() {
        assert_eq!(sample(None, against(0.0), &[0.0]).outcome, Outcome::Failed);
    }
}
