//! Splits an expression into tokens.

use std::ops::Range;

use super::{ParseError, Value};

const LONGEST_SOURCE: usize = 65_536;

/// A symbol comes before any symbol that is a prefix of it.
const SYMBOLS: &[&str] = &[
    "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "+", "-", "*", "/", "%", "&", "|", "^", "~",
    "<", ">", "(", ")", "[", "]", ",", ":", ".",
];

const WIDE_HELP: &str = "it can stand alone as a u64's `value` or `fill`, or in quotes elsewhere";

const KEYWORDS: &[&str] = &["and", "or", "not", "in", "if", "else", "for", "lambda"];

#[derive(Debug, Clone, PartialEq)]
pub enum Kind<'a> {
    Literal(Value),
    Name(&'a str),
    /// An operator, a bracket or a keyword.
    Symbol(&'a str),
    End,
}

#[derive(Debug, Clone)]
pub struct Token<'a> {
    pub kind: Kind<'a>,
    pub span: Range<usize>,
}

pub fn tokens(source: &str) -> Result<Vec<Token<'_>>, ParseError> {
    if source.len() > LONGEST_SOURCE {
        let message = format!("an expression may be {LONGEST_SOURCE} bytes long at most");
        return Err(ParseError::new(0..0, message));
    }
    let mut tokens = Vec::new();
    let mut rest = source.trim_start();
    while let Some(first) = rest.chars().next() {
        let start = source.len() - rest.len();
        let (kind, length) = token(first, rest).map_err(|error| ParseError {
            span: start + error.span.start..start + error.span.end,
            ..error
        })?;
        tokens.push(Token { kind, span: start..start + length });
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

/// Whether the language itself gives this word a meaning.
pub fn is_keyword(word: &str) -> bool {
    KEYWORDS.contains(&word) || matches!(word, "True" | "true" | "False" | "false")
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn token(first: char, text: &str) -> Result<(Kind<'_>, usize), ParseError> {
    if text.strip_prefix('.').unwrap_or(text).starts_with(|c: char| c.is_ascii_digit()) {
        return number(text);
    }
    if first == '\'' || first == '"' {
        return string(first, text);
    }
    if is_in_name(first) {
        let word = text.split(|c| !is_in_name(c)).next().unwrap_or(text);
        let kind = match word {
            "True" | "true" => Kind::Literal(Value::Bool(true)),
            "False" | "false" => Kind::Literal(Value::Bool(false)),
            _ if KEYWORDS.contains(&word) => Kind::Symbol(word),
            _ => Kind::Name(word),
        };
        return Ok((kind, word.len()));
    }
    let foreign = |length: usize, cure: &str| {
        let message = format!("`{}` is not an operator here", &text[..length]);
        Err(ParseError::new(0..length, message).help(cure))
    };
    match SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)) {
        _ if text.starts_with("&&") => foreign(2, "write `and`"),
        _ if text.starts_with("||") => foreign(2, "write `or`"),
        Some(symbol) => Ok((Kind::Symbol(symbol), symbol.len())),
        None if first == '!' => foreign(1, "write `not`"),
        None if first == '=' => foreign(1, "to compare, write `==`"),
        None if first == '?' => foreign(1, "write `a if condition else b`"),
        None => Err(ParseError::new(0..first.len_utf8(), format!("unexpected {first:?}"))),
    }
}

fn radix_of(literal: &str) -> u32 {
    match literal.get(..2) {
        Some("0x" | "0X") => 16,
        Some("0o" | "0O") => 8,
        Some("0b" | "0B") => 2,
        _ => 10,
    }
}

/// An integer literal from 2^63 up to 2^64, which is too large for an expression.
pub fn wide_literal(text: &str) -> Option<u64> {
    let (digits, radix) = (text.trim().replace('_', ""), radix_of(text.trim()));
    let number = u64::from_str_radix(&digits[if radix == 10 { 0 } else { 2 }..], radix).ok()?;
    i64::try_from(number).is_err().then_some(number)
}

fn number(text: &str) -> Result<(Kind<'_>, usize), ParseError> {
    let radix = radix_of(text);
    let mut previous = ' ';
    let past_the_end = |c: char| {
        let signs_exponent = radix == 10 && matches!((previous, c), ('e' | 'E', '+' | '-'));
        previous = c;
        !(is_in_name(c) || c == '.' || signs_exponent)
    };
    let word = &text[..text.find(past_the_end).unwrap_or(text.len())];
    let digits = word.replace('_', "");
    let error = |message: String| ParseError::new(0..word.len(), message);
    let all_digits = digits.bytes().all(|byte| byte.is_ascii_digit());
    if all_digits && digits.starts_with('0') && digits.bytes().any(|byte| byte != b'0') {
        return Err(error(format!("`{word}` could be octal or decimal")).help("drop the leading 0"));
    }
    let value = match radix {
        10 => Value::parse_number(&digits),
        _ => i64::from_str_radix(&digits[2..], radix).ok().map(Value::Int),
    };
    match value {
        Some(value) => Ok((Kind::Literal(value), word.len())),
        None if all_digits || wide_literal(word).is_some() => {
            Err(error(format!("`{word}` does not fit in 64 bits with a sign")).help(WIDE_HELP))
        }
        None => Err(error(format!("`{word}` is not a number"))),
    }
}

fn string(quote: char, text: &str) -> Result<(Kind<'_>, usize), ParseError> {
    let mut content = String::new();
    let mut characters = text.char_indices().skip(1);
    while let Some((at, c)) = characters.next() {
        match c {
            _ if c == quote => return Ok((Kind::Literal(content.as_str().into()), at + 1)),
            '\\' => match characters.next() {
                Some((_, 'n')) => content.push('\n'),
                Some((_, 'r')) => content.push('\r'),
                Some((_, 't')) => content.push('\t'),
                Some((_, escaped @ ('\\' | '\'' | '"'))) => content.push(escaped),
                Some((_, other)) => content.extend(['\\', other]),
                None => break,
            },
            _ => content.push(c),
        }
    }
    Err(ParseError::new(0..text.len(), "this string is never closed"))
}
