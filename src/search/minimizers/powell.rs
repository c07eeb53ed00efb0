//! Powell's method: search along each of a set of directions, then swap the most useful one for
//! the round's net movement.

use super::{Visit, along, best_below, longest};
use crate::search::moves;
use crate::search::walkers::Walker;

pub async fn descend(walker: &mut Walker, mut here: Visit) -> Visit {
    let axes = here.0.len();
    let unit = |axis| (0..axes).map(|other| f64::from(other == axis)).collect();
    let mut directions: Vec<Vec<f64>> = (0..axes).map(unit).collect();
    loop {
        let before = here.clone();
        let (mut most_useful, mut largest_gain) = (0, 0.0);
        for (number, direction) in directions.iter().enumerate() {
            let cost = here.1;
            here = search_line(walker, here, direction).await;
            if cost - here.1 > largest_gain {
                (most_useful, largest_gain) = (number, cost - here.1);
            }
        }
        if here.1 >= before.1 {
            return here;
        }
        let movement = along(&here.0, &before.0, -1.0);
        let length = longest(&movement);
        if length > 0.0 {
            directions.remove(most_useful);
            directions.push(movement.iter().map(|part| part / length).collect());
            here = search_line(walker, here, &directions[axes - 1]).await;
        }
    }
}

/// Tries a stride to each side at once, and halves the stride when neither improves.
async fn search_line(walker: &mut Walker, mut here: Visit, direction: &[f64]) -> Visit {
    let extents = moves::extents(&walker.space);
    let spans: Vec<f64> = direction.iter().zip(&extents).map(|(part, far)| part * far).collect();
    let mut stride = (longest(&spans) / 2.0).ceil();
    while stride >= 1.0 {
        let mut sides = vec![along(&here.0, direction, stride), along(&here.0, direction, -stride)];
        sides.iter_mut().for_each(|side| moves::confine(side, &extents));
        let costs = walker.costs_at(&sides).await;
        match best_below(sides, costs, here.1) {
            Some(better) => here = better,
            None => stride = (stride / 2.0).floor(),
        }
    }
    here
}
