//! Steps between valid configurations.

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use super::SearchError;
use super::evaluations::Random;
use super::options::Options;
use crate::space::Space;
use crate::task::Config;

/// A neighbourhood looks at no more of one parameter's values than this.
const MAX_ALONG: u32 = 128;

/// Which values of one parameter count as neighbours.
#[derive(Clone, Copy)]
pub enum Reach {
    Any,
    /// The nearest valid value on each side.
    NearestValid,
    /// The next value on each side, if it is valid.
    Next,
}

impl Reach {
    pub fn from_options(options: &mut Options) -> Result<Self, SearchError> {
        let choices = [
            ("Hamming", Self::Any),
            ("adjacent", Self::NearestValid),
            ("strictly-adjacent", Self::Next),
            ("Hamming-adjacent", Self::NearestValid),
            ("closest-param-indices", Self::NearestValid),
        ];
        options.choice("neighbor", &choices)
    }
}

/// The parameters that have more than one value.
pub fn axes(space: &Space) -> Vec<usize> {
    (0..space.spec().parameters.len()).filter(|&axis| length(space, axis) > 1).collect()
}

pub fn length(space: &Space, axis: usize) -> u32 {
    space.spec().parameters[axis].values.len() as u32
}

/// The valid configurations that differ in this parameter alone, in the order of its values.
pub fn along(
    space: &Space,
    from: &Config,
    axis: usize,
    reach: Reach,
    random: &mut Random,
) -> Vec<Config> {
    let (here, length) = (from.0[axis], length(space, axis));
    let valid = |at| Some(with(from, axis, at)).filter(|config| space.contains(config));
    let nearest = |steps: u32| {
        let below = (0..here).rev().take(steps as usize).find_map(valid);
        below.into_iter().chain((here + 1..length).take(steps as usize).find_map(valid))
    };
    match reach {
        Reach::Next => nearest(1).collect(),
        Reach::NearestValid => nearest(MAX_ALONG).collect(),
        Reach::Any if length <= MAX_ALONG => {
            (0..length).filter(|&at| at != here).filter_map(valid).collect()
        }
        Reach::Any => {
            let some = (0..MAX_ALONG).map(|_| jump(here, length, random)).filter_map(valid);
            let mut some: Vec<_> = some.chain(nearest(MAX_ALONG)).collect();
            some.sort_unstable();
            some.dedup();
            some
        }
    }
}

/// Changes one parameter. Where restrictions forbid that, it changes as few as it can.
pub fn mutate(space: &Space, from: &Config, random: &mut Random) -> Config {
    let axes = axes(space);
    for attempt in 0..48 {
        let mut moved = from.clone();
        for &axis in axes.sample(random, 1 + attempt / 16) {
            moved.0[axis] = jump(from.0[axis], length(space, axis), random);
        }
        if space.contains(&moved) {
            return moved;
        }
    }
    space.sample(random)
}

/// Moves any of the parameters by one value.
pub fn nudge(space: &Space, from: &Config, random: &mut Random) -> Config {
    let axes = axes(space);
    let chance = (1.5 / axes.len() as f64).min(1.0);
    for _ in 0..24 {
        let mut moved = from.clone();
        for &axis in &axes {
            if random.random_bool(chance) {
                moved.0[axis] = step(from.0[axis], length(space, axis), 1, random);
            }
        }
        if moved != *from && space.contains(&moved) {
            return moved;
        }
    }
    mutate(space, from, random)
}

/// The configuration itself if it is valid, or else a valid one close to it.
pub fn repair(space: &Space, wanted: Config, random: &mut Random) -> Config {
    if space.contains(&wanted) {
        return wanted;
    }
    let mut axes = axes(space);
    axes.shuffle(random);
    for &axis in &axes {
        if let Some(next) = along(space, &wanted, axis, Reach::Next, random).pop() {
            return next;
        }
    }
    // From somewhere valid, bring each parameter as close as the restrictions allow.
    let mut found = space.sample(random);
    for &axis in axes.iter().chain(&axes) {
        let mut goal = wanted.0[axis];
        while goal != found.0[axis] {
            let moved = with(&found, axis, goal);
            if space.contains(&moved) {
                found = moved;
                break;
            }
            let back = goal.abs_diff(found.0[axis]).div_ceil(3);
            goal = if goal > found.0[axis] { goal - back } else { goal + back };
        }
    }
    found
}

/// A configuration as a point, with one coordinate for each axis, counted in values.
pub fn point_of(space: &Space, config: &Config) -> Vec<f64> {
    axes(space).into_iter().map(|axis| f64::from(config.0[axis])).collect()
}

/// The valid configuration at or near a point.
pub fn snap(space: &Space, point: &[f64], random: &mut Random) -> Config {
    let mut config: Config = space.spec().parameters.iter().map(|_| 0).collect();
    for (axis, coordinate) in axes(space).into_iter().zip(point) {
        config.0[axis] = (coordinate.round() as u32).min(length(space, axis) - 1);
    }
    repair(space, config, random)
}

/// The largest coordinate on each axis.
pub fn extents(space: &Space) -> Vec<f64> {
    axes(space).into_iter().map(|axis| f64::from(length(space, axis) - 1)).collect()
}

pub fn longest_list(space: &Space) -> f64 {
    axes(space).into_iter().map(|axis| length(space, axis)).max().unwrap_or(1).into()
}

/// Keeps a point within half a value of the space, so that end values are as likely as others.
pub fn confine(point: &mut [f64], extents: &[f64]) {
    for (coordinate, extent) in point.iter_mut().zip(extents) {
        *coordinate = coordinate.max(-0.49).min(extent + 0.49);
    }
}

fn with(config: &Config, axis: usize, at: u32) -> Config {
    let mut changed = config.clone();
    changed.0[axis] = at;
    changed
}

/// A random other position. In a long list, near positions are as likely as far ones.
fn jump(here: u32, length: u32, random: &mut Random) -> u32 {
    if length > 32 && random.random_bool(0.5) {
        let distance = f64::from(length / 2).powf(random.random());
        return step(here, length, distance as u32, random);
    }
    (here + random.random_range(1..length)) % length
}

/// The distance is at most half the length, so one direction always has room.
fn step(here: u32, length: u32, distance: u32, random: &mut Random) -> u32 {
    let can_rise = here + distance < length;
    if here < distance || (can_rise && random.random()) { here + distance } else { here - distance }
}
