//! Turns the numbers that a command printed into its readings.

use super::spool::Printed;
use crate::agent::program_messages::Done;
use crate::process::printed::Misread;
use crate::spec::Spec;
use crate::task::{Measurement, Outcome};

/// A metric that is no number is NaN, so that it also spoils a median over iterations.
pub fn take(printed: Printed, spec: Option<&Spec>, done: &mut Done) {
    let is_objective = |name: &str| spec.iter().flat_map(|s| &s.objectives).any(|o| o.name == name);
    for (name, value) in printed {
        match &value {
            _ if done.measurement.outcome != Outcome::Ok => {}
            // Failing only this configuration would let one with a smaller number win.
            Err(Misread::Ambiguous(text)) => {
                done.bad_spec = Some(format!(
                    "the regex of the metric `{name}` matches in `{text}`, which cannot be read as \
                     one number for certain. Have the program print plain numbers, for instance \
                     with LC_ALL=C under `environment`. If these are several numbers, put the \
                     separator and the next digit in the regex, as in '(\\d+),\\d'"
                ));
            }
            Err(Misread::NoNumber(text)) if is_objective(&name) => {
                let message =
                    format!("`{name}` was printed as `{text}`, which is no finite number");
                done.measurement = Measurement {
                    exit_code: done.measurement.exit_code,
                    ..Measurement::failure(Outcome::Failed, message)
                };
            }
            _ => {}
        }
        done.measurement.readings.insert(name, value.unwrap_or(f64::NAN));
    }
    if done.measurement.outcome != Outcome::Ok {
        done.measurement.readings.retain(|_, value| value.is_finite());
    }
}
