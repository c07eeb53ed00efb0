//! Tells whether an objective is a time, and so changes with the sharing of a device and the number
//! of cores.

use super::Spec;
use super::metrics::{READINGS, Rule};

/// Words that mark a printed number as a time, or as something divided by a time.
const TIME_WORDS: &[&str] = &[
    "s", "ms", "us", "ns", "sec", "secs", "msec", "usec", "min", "mins", "h", "t", "fps", "qps",
    "tps", "rps", "ips", "bw", "hz", "mhz", "ghz", "cost", "per", "rate", "rates", "wall", "real",
    "took", "gbps", "mbps", "ops", "iops", "mlups", "glups", "fom", "util",
];
/// The same, but these may be part of a longer word.
const TIME_STEMS: &[&str] = &[
    "time",
    "second",
    "millis",
    "minute",
    "hour",
    "elapsed",
    "duration",
    "latency",
    "speed",
    "throughput",
    "bandwidth",
    "flop",
    "perf",
    "cycle",
    "tick",
    "clock",
    "energy",
    "power",
    "watt",
    "joule",
    "efficiency",
    "utili",
];

/// Whether a metric's name or its regex suggests a time or a rate.
pub fn speaks_of_time(name: &str, pattern: &str) -> bool {
    // The `s` in `\s` and `(?s)` is regex syntax, and does not mean seconds.
    let mut text = String::new();
    let mut previous = ' ';
    for letter in format!("{name} {pattern}").chars() {
        if letter.is_uppercase() && previous.is_lowercase() {
            text.push(' ');
        }
        text.push(if matches!(previous, '\\' | '?') { ' ' } else { letter.to_ascii_lowercase() });
        previous = letter;
    }
    TIME_STEMS.iter().any(|stem| text.contains(stem))
        || text.split(|c: char| !c.is_alphabetic()).any(|word| TIME_WORDS.contains(&word))
}

impl Spec {
    pub fn has_timed_objective(&self) -> bool {
        let is_reading_timed =
            |&(name, observer): &(&str, Option<_>)| name == "time" || observer.is_some();
        // In the order of their slots.
        let mut measured = Vec::from_iter(READINGS.iter().map(|it| (it.0, is_reading_timed(it))));
        for metric in &self.metrics {
            let is_slot_timed = |slot: usize| match slot.checked_sub(self.layout.first_measured()) {
                Some(at) => measured.get(at).is_some_and(|it| it.1),
                None => slot == self.layout.sm_count(),
            };
            let is_timed = match &metric.rule {
                Rule::Computed(expr) => expr.slots().into_iter().any(is_slot_timed),
                Rule::Printed { is_timed, .. } => *is_timed,
            };
            measured.push((&metric.name, is_timed));
        }
        // A command's metric may have the name of a reading, and then takes its place.
        let find = |name: &str| measured.iter().rfind(|it| it.0 == name);
        self.objectives.iter().any(|objective| find(&objective.name).is_none_or(|it| it.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_rates_are_told_from_other_figures() {
        for (name, pattern) in [
            ("GB/s", "(.*)"),
            ("tokensPerSec", "(.*)"),
            ("walltime", "(.*)"),
            ("result", r"done in (\S+) ms"),
            ("x", r"(\S+) it/s"),
        ] {
            assert!(speaks_of_time(name, pattern), "{name}");
        }
        for (name, pattern) in [("loss", r"loss:\s*(\S+)"), ("accuracy", r"(?s)acc\t(\d+)")] {
            assert!(!speaks_of_time(name, pattern), "{name}");
        }
    }
}
