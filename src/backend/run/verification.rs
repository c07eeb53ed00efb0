//! Judges a configuration's outputs, and says what is wrong with them.

use super::buffers::bytes_of;
use super::fill::CHUNK_BYTES;
use super::{Comparison, Device, Fault, element};
use crate::spec::{Argument, Tolerance};
use crate::task::Readings;

/// An argument's buffer, beside one that holds what it should.
pub struct Output<'a, D: Device> {
    pub argument: &'a Argument,
    pub got: &'a D::Buffer,
    pub expected: &'a D::Buffer,
}

#[derive(Default)]
pub struct Verdict {
    /// A line for each output that is wrong.
    pub complaints: Vec<String>,
    pub readings: Readings,
}

pub fn verify<'a, D: Device + 'a>(
    device: &mut D,
    outputs: impl Iterator<Item = Output<'a, D>>,
    tolerance: Tolerance,
) -> Result<Verdict, Fault> {
    let mut verdict = Verdict::default();
    for output in outputs {
        let comparison = output.compare(device, tolerance)?;
        for (name, error) in [
            ("max_abs_error", comparison.max_abs_error),
            ("max_rel_error", comparison.max_rel_error),
        ] {
            let greatest = verdict.readings.entry(name.into()).or_default();
            *greatest = greatest.max(error.min(f64::MAX));
        }
        if let Some(index) = comparison.first_wrong {
            verdict.complaints.push(output.complain(device, index, comparison.wrong, tolerance)?);
        }
    }
    Ok(verdict)
}

impl<D: Device> Output<'_, D> {
    fn compare(&self, device: &mut D, tolerance: Tolerance) -> Result<Comparison, Fault> {
        let (element, bytes) = (self.argument.element, bytes_of(self.argument).unwrap_or(0));
        let mut comparison = Comparison::default();
        if bytes == 0 {
            return Ok(comparison);
        }
        if let Some(comparison) = device.compare(self.got, self.expected, element, tolerance)? {
            return Ok(comparison);
        }
        let mut got = vec![0; bytes.min(CHUNK_BYTES)];
        let mut expected = got.clone();
        for at in (0..bytes).step_by(CHUNK_BYTES) {
            got.truncate(bytes - at);
            expected.truncate(bytes - at);
            device.read(self.got, at, &mut got)?;
            device.read(self.expected, at, &mut expected)?;
            comparison.extend(element, (at / element.bytes()) as u64, (&got, &expected), tolerance);
        }
        Ok(comparison)
    }

    fn complain(
        &self,
        device: &mut D,
        index: u64,
        wrong: u64,
        Tolerance { atol, rtol }: Tolerance,
    ) -> Result<String, Fault> {
        let Argument { name, element, .. } = self.argument;
        let mut show = |buffer| {
            let mut bytes = vec![0; element.bytes()];
            device.read(buffer, index as usize * element.bytes(), &mut bytes)?;
            Ok::<_, Fault>(element::show(*element, &bytes))
        };
        let (got, expected) = (show(self.got)?, show(self.expected)?);
        let count = bytes_of(self.argument).unwrap_or(0) / element.bytes();
        let mut complaint =
            format!("{name}[{index}] is {got}, expected {expected}; {wrong} of {count} elements");
        complaint += if wrong == 1 { " differs" } else { " differ" };
        if element.is_float() {
            complaint += &format!(" (atol {atol:e}, rtol {rtol:e})");
        }
        Ok(complaint)
    }
}
