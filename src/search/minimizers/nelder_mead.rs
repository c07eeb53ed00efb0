//! Nelder and Mead's simplex.

use super::{Visit, along, displaced, longest};
use crate::search::moves;
use crate::search::walkers::Walker;

pub async fn descend(walker: &mut Walker, start: Visit) -> Visit {
    let extents = moves::extents(&walker.space);
    let corners = extents.iter().enumerate();
    let corners = corners.map(|(axis, &far)| displaced(&start.0, axis, (far / 3.0).ceil(), far));
    let mut simplex = evaluated(walker, corners.collect()).await;
    simplex.insert(0, start);
    loop {
        simplex.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (best, last) = (simplex[0].clone(), simplex.len() - 1);
        if simplex.iter().all(|corner| longest(&along(&corner.0, &best.0, -1.0)) < 0.5) {
            return best;
        }
        let mut centre = vec![0.0; extents.len()];
        for corner in &simplex[..last] {
            centre = along(&centre, &corner.0, 1.0 / last as f64);
        }
        let away = along(&centre, &simplex[last].0, -1.0);
        let mut try_at = async |scale| {
            let mut point = along(&centre, &away, scale);
            moves::confine(&mut point, &extents);
            let cost = walker.visit(&point).await.1;
            (point, cost)
        };
        let reflected = try_at(1.0).await;
        if reflected.1 < best.1 {
            let expanded = try_at(2.0).await;
            simplex[last] = if expanded.1 < reflected.1 { expanded } else { reflected };
        } else if reflected.1 < simplex[last - 1].1 {
            simplex[last] = reflected;
        } else {
            let contracted = try_at(if reflected.1 < simplex[last].1 { 0.5 } else { -0.5 }).await;
            if contracted.1 < reflected.1.min(simplex[last].1) {
                simplex[last] = contracted;
            } else {
                let halfway =
                    |corner: &Visit| along(&best.0, &along(&corner.0, &best.0, -1.0), 0.5);
                simplex = evaluated(walker, simplex[1..].iter().map(halfway).collect()).await;
                simplex.insert(0, best);
            }
        }
    }
}

async fn evaluated(walker: &mut Walker, points: Vec<Vec<f64>>) -> Vec<Visit> {
    let costs = walker.costs_at(&points).await;
    points.into_iter().zip(costs).collect()
}
