//! Multi-start local search that moves to the best of all neighbours.

use super::Built;
use crate::search::climbing::Climb;
use crate::search::options::Options;
use crate::search::walkers::Walkers;

pub fn build(options: &mut Options) -> Built {
    let (greedy, shuffled) = (false, true);
    Ok(Walkers::of(Climb::from_options(options, greedy)?.with_order(options, shuffled)?))
}
