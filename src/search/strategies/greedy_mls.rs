//! Multi-start local search that moves at the first improvement, trying neighbours at random.

use super::Built;
use crate::search::climbing::Climb;
use crate::search::options::Options;
use crate::search::walkers::Walkers;

pub fn build(options: &mut Options) -> Built {
    let (greedy, shuffled) = (true, true);
    Ok(Walkers::of(Climb::from_options(options, greedy)?.with_order(options, shuffled)?))
}
