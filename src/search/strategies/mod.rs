//! The strategies, one to a file, under Kernel Tuner's names.

mod brute_force;
mod random_sample;

use super::SearchError;
use super::options::Options;
use super::strategy::Strategy;

type Built = Result<Box<dyn Strategy>, SearchError>;
type Builder = fn(&mut Options) -> Built;

pub const ALL: &[(&str, Builder)] =
    &[("brute_force", brute_force::build), ("random_sample", random_sample::build)];
