//! Compares an output with what was expected of it.

use std::ops::Range;

use super::element::{Element, for_element};
use crate::spec::{ElementType, Tolerance};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Comparison {
    /// How many elements fail.
    pub wrong: u64,
    pub first_wrong: Option<u64>,
    /// Over the elements where both numbers are finite.
    pub max_abs_error: f64,
    /// The same, without the elements that are expected to be 0.
    pub max_rel_error: f64,
}

impl Comparison {
    /// Compares the next chunk of elements, which begins at the index `start`.
    pub fn extend(
        &mut self,
        element: ElementType,
        start: u64,
        (got, expected): (&[u8], &[u8]),
        tolerance: Tolerance,
    ) {
        if got != expected {
            let tolerance = element.is_float().then_some(tolerance);
            for_element!(element, compare(self, start, got, expected, tolerance));
        }
    }
}

/// A range that holds all the bytes which differ, rounded outwards to blocks. Empty if none does.
pub fn differing_bytes(a: &[u8], b: &[u8]) -> Range<usize> {
    const BLOCK: usize = 4096;
    let blocks = || a.chunks(BLOCK).zip(b.chunks(BLOCK));
    let Some(first) = blocks().position(|(a, b)| a != b) else { return 0..0 };
    let last = blocks().rposition(|(a, b)| a != b).unwrap_or(first);
    first * BLOCK..a.len().min((last + 1) * BLOCK)
}

/// `compare` in `cuda/kernels.ptx` must give the same results.
fn compare<T: Element>(
    comparison: &mut Comparison,
    start: u64,
    got: &[u8],
    expected: &[u8],
    tolerance: Option<Tolerance>,
) {
    let pairs = got.chunks_exact(T::BYTES).zip(expected.chunks_exact(T::BYTES));
    for (index, (got, expected)) in (start..).zip(pairs) {
        let (got, expected) = (T::decode(got), T::decode(expected));
        if got == expected {
            continue;
        }
        let (got, expected) = (got.to_f64(), expected.to_f64());
        let error = (got - expected).abs();
        let passes = if error.is_finite() {
            comparison.max_abs_error = comparison.max_abs_error.max(error);
            if expected != 0.0 {
                comparison.max_rel_error = comparison.max_rel_error.max(error / expected.abs());
            }
            tolerance.is_some_and(|Tolerance { atol, rtol }| error <= atol + rtol * expected.abs())
        } else {
            got.is_nan() && expected.is_nan()
        };
        if !passes {
            comparison.wrong += 1;
            comparison.first_wrong.get_or_insert(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOOSE: Tolerance = Tolerance { atol: 0.5, rtol: 0.25 };

    fn floats(got: &[f32], expected: &[f32]) -> Comparison {
        let bytes =
            |values: &[f32]| values.iter().flat_map(|x| x.to_le_bytes()).collect::<Vec<_>>();
        let mut comparison = Comparison::default();
        comparison.extend(ElementType::F32, 10, (&bytes(got), &bytes(expected)), LOOSE);
        comparison
    }

    #[test]
    fn the_tolerance_is_absolute_plus_relative() {
        let comparison = floats(&[5.5, 0.5, 6.0, -0.0, 1.0], &[4.0, 0.0, 4.0, 0.0, 0.0]);
        let expected =
            Comparison { wrong: 2, first_wrong: Some(12), max_abs_error: 2.0, max_rel_error: 0.5 };
        assert_eq!(comparison, expected);
    }

    #[test]
    fn nan_and_infinity_pass_only_where_expected() {
        let (nan, infinity) = (f32::NAN, f32::INFINITY);
        assert_eq!(floats(&[nan, infinity], &[-nan, infinity]), Comparison::default());
        let comparison = floats(&[nan, 1.0, 1.0, -infinity], &[1.0, nan, infinity, infinity]);
        assert_eq!((comparison.wrong, comparison.max_abs_error), (4, 0.0));
    }

    #[test]
    fn integers_must_be_equal_even_beyond_a_double() {
        let mut comparison = Comparison::default();
        let (got, expected) = (u64::MAX.to_le_bytes(), (u64::MAX - 1).to_le_bytes());
        comparison.extend(ElementType::U64, 0, (&got, &expected), LOOSE);
        assert_eq!(comparison.wrong, 1);
    }
}
