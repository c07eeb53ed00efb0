//! Descent along finite-difference gradients: limited-memory BFGS, and conjugate gradients.

use super::{Visit, along, best_below, displaced, dot, longest, slope};
use crate::search::moves;
use crate::search::walkers::Walker;

/// The steps that BFGS remembers.
const MEMORY: usize = 10;

/// A step that was taken, and how the gradient changed over it.
type Secant = (Vec<f64>, Vec<f64>);

pub async fn quasi_newton(walker: &mut Walker, mut here: Visit) -> Visit {
    let mut history: Vec<Secant> = Vec::new();
    let (mut gradient, mut probed) = differences(walker, &here).await;
    loop {
        let direction = two_loop_direction(&gradient, &history);
        let Some(next) = advance(walker, &here, &direction, probed).await else { return here };
        let next_gradient;
        (next_gradient, probed) = differences(walker, &next).await;
        let secant = (along(&next.0, &here.0, -1.0), along(&next_gradient, &gradient, -1.0));
        if dot(&secant.0, &secant.1) > 0.0 {
            history.insert(0, secant);
            history.truncate(MEMORY);
        }
        (here, gradient) = (next, next_gradient);
    }
}

/// Polak and Ribière's variant, which restarts by itself when progress is poor.
pub async fn conjugate(walker: &mut Walker, mut here: Visit) -> Visit {
    let (mut gradient, mut probed) = differences(walker, &here).await;
    let mut direction = along(&gradient, &gradient, -2.0);
    loop {
        let Some(next) = advance(walker, &here, &direction, probed).await else { return here };
        let next_gradient;
        (next_gradient, probed) = differences(walker, &next).await;
        let change = along(&next_gradient, &gradient, -1.0);
        let beta = (dot(&next_gradient, &change) / dot(&gradient, &gradient)).max(0.0);
        direction = direction.iter().zip(&next_gradient).map(|(d, g)| beta * d - g).collect();
        (here, gradient) = (next, next_gradient);
    }
}

/// The gradient, with no part that points out of the space, and the best probe that improves.
async fn differences(walker: &mut Walker, (point, cost): &Visit) -> (Vec<f64>, Option<Visit>) {
    let extents = moves::extents(&walker.space);
    let probes: Vec<_> =
        (0..point.len()).map(|axis| displaced(point, axis, 1.0, extents[axis])).collect();
    let costs = walker.costs_at(&probes).await;
    let gradient = (0..point.len()).map(|axis| {
        let slope = slope(*cost, costs[axis], probes[axis][axis] - point[axis]);
        let blocked = if slope > 0.0 { point[axis] <= 0.0 } else { point[axis] >= extents[axis] };
        if blocked { 0.0 } else { slope }
    });
    (gradient.collect(), best_below(probes, costs, *cost))
}

/// A backtracking line search. The direction gives no reliable length on so rough a surface, so it
/// starts at a quarter of the longest axis.
async fn advance(
    walker: &mut Walker,
    here: &Visit,
    direction: &[f64],
    probed: Option<Visit>,
) -> Option<Visit> {
    let to_beat = probed.as_ref().map_or(here.1, |probed| probed.1);
    let mut distance = (longest(&moves::extents(&walker.space)) / 4.0).ceil();
    while distance >= 1.0 && longest(direction).is_normal() {
        let trial = walker.visit(&along(&here.0, direction, distance / longest(direction))).await;
        if trial.1 < to_beat {
            return Some(trial);
        }
        distance = (distance / 2.0).floor();
    }
    probed
}

/// The history runs from newest to oldest.
fn two_loop_direction(gradient: &[f64], history: &[Secant]) -> Vec<f64> {
    let mut direction = along(gradient, gradient, -2.0);
    let mut weights = Vec::new();
    for (step, change) in history {
        let weight = dot(step, &direction) / dot(step, change);
        direction = along(&direction, change, -weight);
        weights.push(weight);
    }
    if let Some((step, change)) = history.first() {
        let scale = dot(step, change) / dot(change, change);
        direction.iter_mut().for_each(|part| *part *= scale);
    }
    for ((step, change), weight) in history.iter().zip(weights).rev() {
        direction = along(&direction, step, weight - dot(change, &direction) / dot(step, change));
    }
    direction
}
