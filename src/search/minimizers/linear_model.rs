//! COBYLA's idea with bounds alone: fit a plane through a simplex, step to its lowest point within
//! a trust radius, and halve the radius when that fails.

use super::{Visit, along, best_below, displaced, longest, slope};
use crate::search::moves;
use crate::search::walkers::Walker;

pub async fn descend(walker: &mut Walker, mut here: Visit) -> Visit {
    let extents = moves::extents(&walker.space);
    // The trust radius, as a fraction of each axis.
    let mut radius = 1.0;
    while radius * longest(&extents) >= 0.75 {
        let reach: Vec<f64> = extents.iter().map(|e| (e * radius).round().max(1.0)).collect();
        let axes = 0..extents.len();
        let vertices: Vec<_> =
            axes.clone().map(|axis| displaced(&here.0, axis, reach[axis], extents[axis])).collect();
        let costs = walker.costs_at(&vertices).await;
        let falls = axes.map(|axis| {
            -slope(here.1, costs[axis], vertices[axis][axis] - here.0[axis]) * reach[axis]
        });
        let falls: Vec<f64> = falls.collect();
        let mut better = best_below(vertices, costs, here.1);
        if longest(&falls).is_normal() {
            let step: Vec<f64> = falls.iter().zip(&reach).map(|(fall, far)| fall * far).collect();
            let trial = walker.visit(&along(&here.0, &step, 1.0 / longest(&falls))).await;
            if trial.1 < better.as_ref().map_or(here.1, |better| better.1) {
                better = Some(trial);
            }
        }
        match better {
            Some(better) => here = better,
            None => radius /= 2.0,
        }
    }
    here
}
