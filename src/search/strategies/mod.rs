//! The strategies, one to a file, under Kernel Tuner's names.

mod basinhopping;
mod bayes_opt;
mod brute_force;
mod diff_evo;
mod dual_annealing;
mod firefly_algorithm;
mod genetic_algorithm;
mod greedy_ils;
mod greedy_mls;
mod minimize;
mod mls;
mod nsga2;
mod ordered_greedy_mls;
mod pso;
mod random_sample;
mod simulated_annealing;

use super::SearchError;
use super::options::Options;
use super::strategy::Strategy;

type Built = Result<Box<dyn Strategy>, SearchError>;
type Builder = fn(&mut Options) -> Built;

pub const ALL: &[(&str, Builder)] = &[
    ("basinhopping", basinhopping::build),
    ("bayes_opt", bayes_opt::build),
    ("brute_force", brute_force::build),
    ("diff_evo", diff_evo::build),
    ("dual_annealing", dual_annealing::build),
    ("firefly_algorithm", firefly_algorithm::build),
    ("genetic_algorithm", genetic_algorithm::build),
    ("greedy_ils", greedy_ils::build),
    ("greedy_mls", greedy_mls::build),
    ("minimize", minimize::build),
    ("mls", mls::build),
    ("nsga2", nsga2::build),
    ("ordered_greedy_mls", ordered_greedy_mls::build),
    ("pso", pso::build),
    ("random_sample", random_sample::build),
    ("simulated_annealing", simulated_annealing::build),
];
