//! Finds a number in a program's output. Reads the whole number, even if the pattern matches a
//! part.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex, RegexBuilder};

/// The bytes on each side of a match in which the rest of its number is looked for.
const CONTEXT: usize = 80;
/// Marks between digits that may belong to one number: `1,234`, `1_000`, `1:23.4`, `1m23s`.
const SEPARATORS: &str = ",_'’\u{a0}\u{2009}\u{202f}:hm";
/// Marks that may also stand between the numbers of a list.
const LIST_SEPARATORS: [char; 2] = [',', ':'];

fn built_in(pattern: &str) -> Regex {
    Regex::new(&pattern.replace("SEPARATORS", SEPARATORS).replace(r"\d", "[0-9]"))
        .expect("it is valid")
}

/// A terminal's colour code, or the longest text that may be one number.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    built_in(concat!(
        r"\x1b\[[0-9;]*[a-zA-Z]",
        r"|\b0[xX][[:xdigit:]]+(\.[[:xdigit:]]*)?([pP][-+]?\d+)?|\b0b[01]+\b|\b0o[0-7]+\b",
        r"|\d+\.\d{3,}[-+]\d{3}",
        r"|\.?\d+([.SEPARATORS]\d+)*(\.?[eEdDQ][-+]?\d+| ?[x×*] ?10(\^|\*\*)[-+]?\d+)?",
    ))
});
/// Digits in groups of three, where the mark between them cannot be a decimal point.
static GROUPED: LazyLock<Regex> = LazyLock::new(|| {
    built_in(concat!(
        r"^(\d{1,3}([_'’\x{a0}\x{2009}\x{202f}]\d{3})+(\.\d+)?",
        r"|[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,}))$",
    ))
});
/// Text with commas or colons that is one number in some locale, or a time of day.
static NO_LIST: LazyLock<Regex> = LazyLock::new(|| {
    built_in(concat!(
        r"^(\d+(\.\d{3})*,\d+([eE][-+]?\d+)?|\d{1,3}(,\d\d\d?)*,\d{3}(\.\d+)?",
        r"|\d+(:[0-5]\d)+(\.\d+)?)$",
    ))
});

/// A letter that multiplies the number before it, as in `1.5k`. It may mean 1000, 1024 or a unit.
static MULTIPLIER: LazyLock<Regex> = LazyLock::new(|| built_in(r"^[kKMGT]i?\b"));

/// Why a match gives no value. Each holds the text as it was printed.
#[derive(Debug, Clone, PartialEq)]
pub enum Misread {
    /// Such as `nan`: the program's result is at fault.
    NoNumber(String),
    /// Such as `1,5`: the pattern or the program's format is at fault.
    Ambiguous(String),
}

#[derive(Debug, Clone)]
pub struct Pattern {
    regex: Regex,
    /// Also matches if the number is `nan`, or has a sign, an exponent or grouped digits.
    wider: Option<Regex>,
}

pub fn compile_pattern(pattern: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(pattern).multi_line(true).crlf(true).build()
}

impl Pattern {
    pub fn new(pattern: &str) -> Option<Self> {
        let wider = first_group(pattern).map(|group| {
            let (before, after) = (&pattern[..group.start], &pattern[group.end..]);
            let own = &pattern[group];
            format!(
                "{before}[-+]?(?:{own}|(?i:\\b(?:nan(?:\\(\\w*\\))?|inf(?:inity)?)\\b)\
                 |[0-9.]+[eEdD][-+]?[0-9]+|[0-9]{{1,3}}(?:[,_'][0-9]{{3}})+(?:\\.[0-9]+)?){after}"
            )
        });
        let wider = wider.and_then(|wider| compile_pattern(&wider).ok());
        Some(Self { regex: compile_pattern(pattern).ok()?, wider })
    }

    /// The number in the last match. A later line that differs only in the form of its number also
    /// matches, so that `loss=nan` is not skipped in favour of an earlier `loss=0.5`.
    pub fn last_number(&self, text: &str) -> Option<Result<f64, Misread>> {
        let mut last = self.regex.captures_iter(text).last();
        let mut from = Some(0);
        while let Some(wider) = &self.wider {
            if let Some(end) = last.as_ref().map(|last| last.get_match().end()) {
                // Skip the rest of the matched word, which is not another number.
                let rest = text[end..].find(char::is_whitespace).map(|at| end + at);
                from = if text[..end].ends_with(char::is_whitespace) { Some(end) } else { rest };
            }
            let later = from.and_then(|from| wider.captures_at(text, from));
            let Some(later) = later.filter(|later| !later.get_match().is_empty()) else { break };
            last = Some(later);
        }
        last.map(|last| self.read(text, &last))
    }

    fn read(&self, text: &str, found: &Captures) -> Result<f64, Misread> {
        let matched = found.get_match();
        let group = found.iter().skip(1).flatten().next().unwrap_or(matched);
        // `[0-9.]+` also takes the full stop of a sentence.
        let taken = group.as_str().trim().trim_end_matches(['.', ',']);
        let start = group.end() - group.as_str().trim_start().len();
        let no_number = || Misread::NoNumber(group.as_str().trim().chars().take(CONTEXT).collect());
        let digits = start + taken.len() - taken.trim_start_matches(['-', '+', '−']).len();
        let taken = digits..start + taken.len();
        let token = token_at(text, digits).filter(|token| taken.end <= token.end);
        let token = token.filter(|_| !taken.is_empty()).ok_or_else(no_number)?;
        let token = self.narrow(text, token, &taken, &matched.range());
        let written = &text[token.clone()];
        if token.end < taken.end {
            return Err(no_number());
        }
        if let Some(suffix) = MULTIPLIER.find(&text[token.end..]).map(|it| it.as_str()) {
            let is_demanded = matched.end() > token.end && self.regex.as_str().contains(suffix);
            if !is_demanded {
                return Err(Misread::Ambiguous(format!("{written}{suffix}")));
            }
        }
        // A comma may separate two columns, unless the pattern's own text shows where the number
        // starts or ends.
        let is_named = (token.start == taken.start && matched.start() < start)
            || (token.end == taken.end && matched.end() > group.end());
        let is_sure =
            !written.contains(',') || token == taken || (is_named && written.contains('.'));
        let size = parse(written).filter(|_| is_sure);
        let size = size.ok_or_else(|| Misread::Ambiguous(written.into()))?;
        let is_negative = match text[start..digits].chars().last() {
            Some(sign) => sign != '+',
            None => self.follows_minus(&text[..token.start], matched.start()),
        };
        Some(if is_negative { -size } else { size }).filter(|n| n.is_finite()).ok_or_else(no_number)
    }

    /// Shortens the token if it is a list, or if the pattern itself contains the separator.
    fn narrow(
        &self,
        text: &str,
        mut token: Range<usize>,
        taken: &Range<usize>,
        matched: &Range<usize>,
    ) -> Range<usize> {
        let is_named = |mark: char| SEPARATORS.contains(mark) && self.regex.as_str().contains(mark);
        let before = &text[token.start..taken.start];
        let is_leader = |c: char| c == '.' || c.is_alphabetic();
        if (matched.start < taken.start && before.ends_with(is_named))
            || (before == "." && text[..token.start].ends_with(is_leader))
        {
            token.start = taken.start;
        }
        // `([0-9.]+),` expects a comma after the number, and not one within it.
        let written = &text[token.clone()];
        let reach = if written.contains(',') && GROUPED.is_match(written) { 2 } else { 1 };
        if matched.end >= taken.end + reach && text[taken.end..token.end].starts_with(is_named) {
            token.end = taken.end;
        }
        if !NO_LIST.is_match(&text[token.clone()]) {
            let (before, after) = (&text[token.start..taken.start], &text[taken.start..token.end]);
            token.end = after.find(LIST_SEPARATORS).map_or(token.end, |at| taken.start + at);
            token.start += before.rfind(LIST_SEPARATORS).map_or(0, |at| at + 1);
        }
        token
    }

    /// Whether a minus sign precedes the number. The hyphens in `run-3`, `1-3` and `--3` are not
    /// signs, and neither is a hyphen that the pattern requires.
    fn follows_minus(&self, before: &str, match_start: usize) -> bool {
        let Some(rest) = before.strip_suffix(['-', '−']) else { return false };
        let is_demanded = match_start < before.len() && self.regex.as_str().contains("-(");
        let is_hyphen = rest.ends_with(|c: char| c.is_alphanumeric() || c == '-')
            && !ends_with_colour(rest)
            // Fortran's columns touch: 1.0E+00-2.0E+00.
            && !rest.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with(['+', '-']);
        !is_demanded && !is_hyphen && !rest.ends_with('-')
    }
}

fn ends_with_colour(text: &str) -> bool {
    let code = text.strip_suffix('m').unwrap_or_default();
    code.trim_end_matches(|c: char| c.is_ascii_digit() || c == ';').ends_with("\x1b[")
}

fn token_at(text: &str, at: usize) -> Option<Range<usize>> {
    let from = (at.saturating_sub(CONTEXT)..=at).find(|&from| text.is_char_boundary(from))?;
    let tokens = TOKEN.find_iter(&text[from..]);
    let token = tokens.map(|it| from + it.start()..from + it.end()).find(|it| it.end > at)?;
    (token.start <= at).then_some(token)
}

/// Parses an unsigned number. None if its form is ambiguous.
fn parse(written: &str) -> Option<f64> {
    for (prefix, radix) in [("0x", 16), ("0X", 16), ("0b", 2), ("0o", 8)] {
        if let Some(digits) = written.strip_prefix(prefix) {
            return u128::from_str_radix(digits, radix).ok().map(|number| number as f64);
        }
    }
    if GROUPED.is_match(written) {
        return written.replace(|c| SEPARATORS.contains(c), "").parse().ok();
    }
    // Fortran prints 1.5D+3, but 1d3 may be a day and three hours.
    match written.contains(['.', '+', '-']) {
        true => written.replace(['D', 'd', 'Q'], "e").parse().ok(),
        false => written.parse().ok(),
    }
}

/// Where the inside of the first capturing group is, in a valid pattern.
fn first_group(pattern: &str) -> Option<Range<usize>> {
    let mut characters = pattern.char_indices();
    let (mut start, mut depth, mut class_depth) = (None, 0, 0_u32);
    while let Some((at, character)) = characters.next() {
        let rest = &pattern[at + character.len_utf8()..];
        match character {
            '\\' => drop(characters.next()),
            '[' => class_depth += 1,
            ']' => class_depth = class_depth.saturating_sub(1),
            _ if class_depth > 0 => {}
            '(' if start.is_some() => depth += 1,
            '(' if rest.starts_with("?P<") || rest.starts_with("?<") => {
                start = Some(at + 2 + rest.find('>')?);
            }
            '(' if !rest.starts_with('?') => start = Some(at + 1),
            ')' if start.is_some() && depth == 0 => return Some(start?..at),
            ')' if start.is_some() => depth -= 1,
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(pattern: &str, text: &str) -> Option<Result<f64, Misread>> {
        Pattern::new(pattern).unwrap().last_number(text)
    }

    #[test]
    fn a_number_is_read_whole_wherever_the_pattern_cuts_it() {
        let numbers = [
            ("2.4e+06", 2.4e6),
            ("2.5E-03", 2.5e-3),
            ("1,234.5", 1234.5),
            ("-3", -3.0),
            ("-2.5e2", -250.0),
            (".5", 0.5),
            ("1.0D+03", 1e3),
            ("1_000", 1e3),
            ("1'000'000", 1e6),
            ("123.25", 123.25),
        ];
        let patterns = [
            r"rate=([0-9.]+)",
            r"([0-9.]+) GB/s",
            r"rate\D*(\d+)",
            r"rate=(\S+)",
            r"=([0-9.]+) GB",
        ];
        for ((written, number), pattern) in numbers.iter().flat_map(|n| patterns.map(|p| (n, p))) {
            let text = format!("rate=7 GB/s\nrate={written} GB/s\n");
            assert_eq!(read(pattern, &text), Some(Ok(*number)), "{pattern} on {written}");
        }
        assert_eq!(read(r"rate=(\d+)", "rate=0x1F"), Some(Ok(31.0)));
        assert_eq!(read(r".*([0-9.]+) ms", "took 123.5 ms"), Some(Ok(123.5)));
        assert_eq!(read(r"n=([0-9,]+)", "n=1,234,567, done"), Some(Ok(1_234_567.0)));
    }

    #[test]
    fn a_number_with_two_meanings_is_refused() {
        for written in
            ["1,5", "1,234", "1.234,5", "1,234,567", "1:23.4", "1m23", "2.4x10^6", "0.1234-105"]
        {
            let refusal = Some(Err(Misread::Ambiguous(written.into())));
            assert_eq!(read("t=([0-9.]+)", &format!("t={written}s")), refusal);
        }
        assert!(matches!(read("([0-9.]+)$", "64,234.5"), Some(Err(Misread::Ambiguous(_)))));
        assert!(matches!(read("([0-9.]+)s", "1m23.4s"), Some(Err(Misread::Ambiguous(_)))));
    }

    #[test]
    fn a_multiplier_is_refused_unless_the_pattern_names_it() {
        for written in ["1.5k", "2M", "3Gi"] {
            let refusal = Some(Err(Misread::Ambiguous(written.into())));
            for pattern in ["n=([0-9.]+)", r"([0-9.]+)\w*/s"] {
                assert_eq!(read(pattern, &format!("n={written}/s")), refusal);
            }
        }
        assert_eq!(read("n=([0-9.]+)k", "n=1.5k"), Some(Ok(1.5)));
        assert_eq!(read("n=([0-9.]+)", "n=1.5GB/s"), Some(Ok(1.5)));
    }

    #[test]
    fn a_pattern_may_stop_before_punctuation_or_a_unit() {
        for (pattern, text, number) in [
            ("t=([0-9.]+)", "t=2.5, n=3", 2.5),
            ("t=([0-9.]+)", "It took t=2.5.", 2.5),
            (r"t=(\d+)", "t=2. 5 more", 2.0),
            ("t=([0-9.]+)", "t=2.5ms", 2.5),
            ("t=([0-9.]+)", "t=3eV", 3.0),
            ("t=([0-9.]+)", "t=2.5,3.5", 2.5),
            (r"size (\d+)", "size 1920x1080", 1920.0),
            (r"^\d+,([0-9.]+)", "64,234.5", 234.5),
            (r"^(\d+),", "12,13", 12.0),
            (r"^(\d+),\d", "128,256,512", 128.0),
            (r"(\d+) done", "run-3 done", 3.0),
            (r"loss=-([0-9.]+)", "loss=-0.5", 0.5),
            (r"(\d+) ms", "time.....5 ms", 5.0),
            (r"layer_(\d+)_", "layer_3_256", 3.0),
            (r"([0-9.]+) GB", "\x1b[1;32m-12.5 GB", -12.5),
            (r"(\d+\.\d+)", "1.5\n7 lines\n", 1.5),
        ] {
            assert_eq!(read(pattern, text), Some(Ok(number)), "{pattern} on {text}");
        }
    }

    #[test]
    fn an_unreadable_last_value_hides_the_earlier_ones() {
        for pattern in ["loss=([0-9.]+)", r"(?m)^loss=(?<loss>\S+)$"] {
            for last in ["nan", "-nan", "Inf", "1e999"] {
                let found = read(pattern, &format!("loss=0.5\nloss={last}\n"));
                assert!(matches!(found, Some(Err(Misread::NoNumber(_)))), "{last}: {found:?}");
            }
        }
        assert_eq!(
            read("loss=(.*)", "loss=1\nloss=n/a"),
            Some(Err(Misread::NoNumber("n/a".into())))
        );
        assert_eq!(read("loss=([0-9.]+)", "nothing"), None);
    }

    proptest! {
        #[test]
        fn no_text_causes_a_panic(text in "[-+0-9.,:_ex é’−\n]{0,24}", pattern in 0..5_usize) {
            read([r"(.*)", r"(\d)", r"(\S+) ", r",(\D*)", r"([.,]*)"][pattern], &text);
        }
    }
}
