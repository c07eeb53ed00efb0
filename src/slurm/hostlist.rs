//! Expands Slurm's host lists, such as `gpu[01-04,7],login1`, as its newest release does.

/// Slurm's own limit on one range.
const MAX_RANGE: u64 = 65_536;
const MAX_HOSTS: usize = 262_144;
const MAX_NAME_BYTES: usize = 255;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostListError {
    #[error("its brackets do not pair up")]
    Brackets,
    #[error("{0:?} is neither a number nor a rising range such as 01-16")]
    Range(String),
    #[error("it names too many hosts: at most {MAX_RANGE} in a range and {MAX_HOSTS} in all")]
    TooMany,
    #[error("a host name is longer than {MAX_NAME_BYTES} bytes")]
    LongName,
}

/// Keeps the order and any repeats.
pub fn expand(list: &str) -> Result<Vec<String>, HostListError> {
    let mut inside = false;
    let patterns = list.split(|c: char| {
        inside = c == '[' || (inside && c != ']');
        !inside && matches!(c, ',' | ' ' | '\t' | '\n')
    });
    let mut hosts = Vec::new();
    for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        hosts.extend(expand_pattern(pattern, MAX_HOSTS - hosts.len())?);
    }
    Ok(hosts)
}

fn expand_pattern(pattern: &str, room: usize) -> Result<Vec<String>, HostListError> {
    let mut pieces = pattern.split('[');
    let prefix = literal(pieces.next().unwrap_or_default())?;
    let mut names = vec![prefix.to_string()];
    let mut pieces = pieces.peekable();
    while let Some(piece) = pieces.next() {
        let (ranges, suffix) = piece.split_once(']').ok_or(HostListError::Brackets)?;
        let (numbers, suffix) = (numbers(ranges)?, literal(suffix)?);
        if names.len().saturating_mul(numbers.len()) > room {
            return Err(HostListError::TooMany);
        }
        let longest = |texts: &[String]| texts.iter().map(String::len).max().unwrap_or(0);
        if longest(&names) + longest(&numbers) + suffix.len() > MAX_NAME_BYTES {
            return Err(HostListError::LongName);
        }
        let join = |name: &String, number: &String| format!("{name}{number}{suffix}");
        // Slurm varies the last group fastest, then the first, then the second, and so on.
        names = if pieces.peek().is_none() {
            names.iter().flat_map(|name| numbers.iter().map(|number| join(name, number))).collect()
        } else {
            numbers.iter().flat_map(|number| names.iter().map(|name| join(name, number))).collect()
        };
    }
    if names.len() > room { Err(HostListError::TooMany) } else { Ok(names) }
}

fn literal(text: &str) -> Result<&str, HostListError> {
    // Slurm reads a name's last digits as a number, and garbles one that overflows.
    let digits = &text[text.trim_end_matches(|c: char| c.is_ascii_digit()).len()..];
    if text.contains(']') {
        Err(HostListError::Brackets)
    } else if text.len() > MAX_NAME_BYTES {
        Err(HostListError::LongName)
    } else if !digits.is_empty() && number(digits).is_none() {
        Err(HostListError::Range(digits.into()))
    } else {
        Ok(text)
    }
}

/// Each number is padded with zeros to the width of its range's lower bound.
fn numbers(ranges: &str) -> Result<Vec<String>, HostListError> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len();
        if range.len() > MAX_NAME_BYTES {
            return Err(HostListError::LongName);
        }
        let bounds = number(first).zip(number(last)).filter(|(first, last)| first <= last);
        let (first, last) = bounds.ok_or_else(|| HostListError::Range(range.into()))?;
        if last - first >= MAX_RANGE || numbers.len() > MAX_HOSTS {
            return Err(HostListError::TooMany);
        }
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

fn number(digits: &str) -> Option<u64> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn recorded_lists_expand_as_in_the_newest_slurm_or_are_refused_as_malformed() {
        let recorded = include_str!("../../tests/fixtures/slurm/hostlists.json");
        let recorded: Value = serde_json::from_str(recorded).unwrap();
        let cases = recorded["cases"].as_array().unwrap();
        assert_eq!(cases.len(), 90);
        // Slurm accepts these, and makes names of them that nobody meant.
        let garbled = ["n[1, 2]", "n[18446744073709551616]", "n99999999999999999999"];
        for case in cases {
            let list = case["expr"].as_str().unwrap();
            let expected = case.get("newest").unwrap_or(case);
            let malformed = case["group"] == "malformed" && !list.is_empty();
            if malformed || garbled.contains(&list) || expected.get("stderr").is_some() {
                assert!(expand(list).is_err(), "{list:?}");
                continue;
            }
            let hosts = expand(list).unwrap();
            match expected.get("hosts") {
                Some(expected) => assert_eq!(&json!(hosts), expected, "{list:?}"),
                None => assert_eq!(
                    json!([hosts.len(), hosts.first(), hosts.last()]),
                    json!([expected["count"], expected["first"], expected["last"]]),
                ),
            }
        }
    }

    #[test]
    fn limits_hold_before_the_work_is_done() {
        assert_eq!(expand("a[1-60000]b[1-60000]"), Err(HostListError::TooMany));
        assert_eq!(expand(&"n[1-60000],".repeat(1000)), Err(HostListError::TooMany));
        assert_eq!(expand(&"[1]".repeat(100_000)), Err(HostListError::LongName));
        assert_eq!(expand(&format!("n[{}1]", "0".repeat(70_000))), Err(HostListError::LongName));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(1000)
        })]

        #[test]
        fn a_written_list_expands_to_its_hosts(
            patterns in vec(("[a-z.-]{1,6}", vec((0..1200u64, 0..5u64, 0..5usize), 1..4), "[a-z-]{0,3}"), 1..4),
        ) {
            let (mut list, mut hosts) = (Vec::new(), Vec::new());
            for (prefix, ranges, suffix) in patterns {
                let mut written = Vec::new();
                for (first, more, width) in ranges {
                    written.push(format!("{first:0width$}-{}", first + more));
                    hosts.extend((first..=first + more).map(|n| format!("{prefix}{n:0width$}{suffix}")));
                }
                list.push(format!("{prefix}[{}]{suffix}", written.join(",")));
            }
            prop_assert_eq!(expand(&list.join(",")), Ok(hosts));
        }

        #[test]
        fn any_text_is_refused_or_gives_plain_names(list in r"[né0-3\[\], +-]{0,12}") {
            if let Ok(hosts) = expand(&list) {
                prop_assert!(!hosts.iter().any(|host| host.contains(['[', ']', ',', ' '])));
                prop_assert_eq!(expand(&hosts.join(",")), Ok(hosts));
            }
        }
    }
}
