//! The tolerances that apply where the spec states none.

use super::element::{Element, for_element};
use super::fill::CHUNK_BYTES;
use super::{Device, Fault};
use crate::spec::ElementType;

/// The `atol` for an output that should be all zeros, which has no magnitude to go by.
const ATOL_FOR_ZEROS: f64 = 1e-6;
/// A large buffer's magnitude is taken from this many evenly spaced windows of this many bytes.
const WINDOWS: usize = 64;
const WINDOW_BYTES: usize = 4096;

/// Where the expected values come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// The spec's reference, or its `expected`.
    Spec,
    /// Another configuration, which may add up its terms in any other order.
    Baseline,
}

pub fn default_rtol(element: ElementType, source: Source) -> f64 {
    match (element, source) {
        (ElementType::F64, Source::Spec) => 1e-9,
        (ElementType::F64, Source::Baseline) => 1e-7,
        (ElementType::F32, Source::Spec) => 1e-5,
        (ElementType::F32, Source::Baseline) => 1e-3,
        (ElementType::F16, Source::Spec) => 4e-3,
        (ElementType::F16, Source::Baseline) => 2e-2,
        (ElementType::Bf16, Source::Spec) => 2e-2,
        (ElementType::Bf16, Source::Baseline) => 5e-2,
        _ => 0.0,
    }
}

/// An element that is near 0 because its terms cancel has the rounding error of a typical one.
pub fn default_atol(element: ElementType, source: Source, magnitude: Option<f64>) -> f64 {
    match (magnitude, source) {
        (Some(magnitude), _) => default_rtol(element, source) * magnitude,
        (None, Source::Spec) => ATOL_FOR_ZEROS,
        // The baseline may be the configuration that writes nothing.
        (None, Source::Baseline) => 0.0,
    }
}

/// The lower quartile of the finite, non-zero absolute values. The mean or the maximum would let a
/// few large elements hide errors in all the small ones.
pub fn magnitude<D: Device>(
    device: &mut D,
    buffer: &D::Buffer,
    element: ElementType,
    bytes: usize,
) -> Result<Option<f64>, Fault> {
    let stride = (bytes / WINDOWS).max(1).next_multiple_of(WINDOW_BYTES);
    let mut values = Vec::new();
    // The windows may miss every value of a sparse output. Then all of it is read.
    for (stride, length) in [(stride, WINDOW_BYTES), (CHUNK_BYTES, CHUNK_BYTES)] {
        for at in (0..bytes).step_by(stride) {
            let mut window = vec![0; length.min(bytes - at)];
            device.read(buffer, at, &mut window)?;
            for_element!(element, collect(&window, &mut values));
        }
        if !values.is_empty() {
            let quartile = (values.len() - 1) / 4;
            return Ok(Some(*values.select_nth_unstable_by(quartile, f64::total_cmp).1));
        }
    }
    Ok(None)
}

fn collect<T: Element>(bytes: &[u8], values: &mut Vec<f64>) {
    let all = bytes.chunks_exact(T::BYTES).map(|element| T::decode(element).to_f64().abs());
    values.extend(all.filter(|value| value.is_finite() && *value > 0.0));
}
