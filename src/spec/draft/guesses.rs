//! Guesses values and sizes from names.

use super::macros::Use;
use crate::expr::Value;

fn has_any(name: &str, parts: &[&str]) -> bool {
    let name = name.to_lowercase();
    parts.iter().any(|part| name.contains(part))
}

/// Whether an integer of this name is likely the length of the data or of one of its axes.
pub fn is_extent(name: &str) -> bool {
    const SHORT: &[&str] = &[
        "n", "m", "k", "w", "h", "nx", "ny", "nz", "ni", "nj", "nk", "ld", "lda", "ldb", "ldc",
        "side",
    ];
    const LONG: &[&str] = &[
        "size", "count", "len", "width", "height", "depth", "rows", "cols", "columns", "dim",
        "num", "pitch", "elements",
    ];
    const OTHERWISE: &[&str] = &[
        "iter", "step", "filter", "mask", "tile", "block", "bins", "kernel", "window", "vector",
        "warp",
    ];
    (SHORT.contains(&name.to_lowercase().as_str()) || has_any(name, LONG) || name.starts_with("n_"))
        && !has_any(name, OTHERWISE)
}

/// Whether a macro of this name is likely the problem size, and not a parameter to tune.
pub fn is_size_macro(name: &str) -> bool {
    is_extent(name)
        && !is_tuning_knob(name)
        && (!name.contains('_') || has_any(name, &["width", "height", "size", "num_"]))
}

/// The axis whose block size a macro of this name is likely to be.
pub fn block_axis(name: &str) -> Option<usize> {
    let squeezed = name.to_lowercase().replace('_', "");
    let stems = [
        "blocksize",
        "blockdim",
        "block",
        "threadsperblock",
        "numthreads",
        "nthreads",
        "threads",
        "workgroupsize",
        "wgsize",
        "localsize",
        "groupsize",
    ];
    let axis = stems.iter().find_map(|stem| squeezed.strip_prefix(stem))?;
    ["x", "y", "z"].iter().position(|known| *known == axis).or(axis.is_empty().then_some(0))
}

pub fn block_values(axis: usize, axes: usize) -> &'static str {
    match (axis, axes) {
        (0, 1) => "[32, 64, 128, 256, 512, 1024]",
        (0, _) => "[8, 16, 32, 64, 128]",
        (1, _) => "[1, 2, 4, 8, 16]",
        _ => "[1, 2, 4]",
    }
}

/// Whether a macro is likely to say how many elements each thread takes.
pub fn is_work_per_thread(name: &str) -> bool {
    has_any(
        name,
        &["per_thread", "perthread", "per_item", "tile_size_", "coarsen", "wpt", "vector"],
    )
}

/// The axis that a name such as `tile_size_y` or `rows_per_thread` is about.
pub fn axis_of(name: &str) -> usize {
    let stated = ["_x", "_y", "_z"].iter().position(|end| name.to_lowercase().ends_with(end));
    stated.unwrap_or(has_any(name, &["rows"]).into())
}

pub fn is_tuning_knob(name: &str) -> bool {
    block_axis(name).is_some()
        || is_work_per_thread(name)
        || has_any(name, &["tile", "block", "unroll", "chunk", "use_", "vec", "pad"])
}

/// A list in YAML. The simplest value comes first, because the others are compared with it.
pub fn values(name: &str, how: &Use, on_device: bool) -> String {
    let usual = match how {
        Use::Type => return "[float]".into(),
        Use::Fallback(text) => return around(name, text),
        Use::Switch if !has_any(name, &["unroll", "size", "vec"]) => "[0, 1]",
        _ if has_any(name, &["use_", "enable", "pad", "align"]) => "[0, 1]",
        _ if has_any(name, &["vec"]) => "[1, 2, 4]",
        _ if is_work_per_thread(name) || has_any(name, &["unroll"]) => "[1, 2, 4, 8]",
        _ if has_any(name, &["tile", "block", "chunk"]) && on_device => "[8, 16, 32]",
        _ if has_any(name, &["tile", "block", "chunk"]) => "[8, 16, 32, 64, 128]",
        _ => "[1, 2, 4, 8]",
    };
    usual.into()
}

/// The source's default value, followed by nearby values if the macro looks tunable.
fn around(name: &str, fallback: &str) -> String {
    match Value::parse_number(fallback.trim_matches(['(', ')'])) {
        Some(Value::Int(own @ (0 | 1)))
            if has_any(name, &["use_", "enable", "pad"]) || own == 0 =>
        {
            format!("[{own}, {}]", 1 - own)
        }
        Some(Value::Int(own @ 1..=65536)) if is_tuning_knob(name) => {
            let others =
                [own / 4, own / 2, own * 2, own * 4].into_iter().filter(|&other| other > 0);
            format!("[{own}{}]", others.map(|other| format!(", {other}")).collect::<String>())
        }
        Some(number) => format!("[{number}]"),
        None => format!("[{}]", Value::from(fallback).to_json()),
    }
}
