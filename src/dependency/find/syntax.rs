//! Splits shell text into simple commands, leaving their words unexpanded.
//!
//! It accepts any text. Conditions and loops are not understood, so every branch counts.

#[derive(Debug, PartialEq)]
pub enum Item<'a> {
    Command(Simple<'a>),
    OpenSubshell,
    CloseSubshell,
}

#[derive(Debug, Default, PartialEq)]
pub struct Simple<'a> {
    pub words: Vec<&'a str>,
    pub redirects: Vec<(Redirect, &'a str)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Redirect {
    Input,
    /// Replaces the file with standard output.
    Output,
    /// Appends, or takes standard error.
    Log,
    /// Goes with the text of a here-document, in place of a file's name.
    Text,
}

pub fn parse(text: &str) -> Vec<Item<'_>> {
    let (mut items, mut command) = (Vec::new(), Simple::default());
    let mut here_documents = Vec::new();
    let mut rest = text;
    loop {
        rest = skip_blanks(rest);
        let first = rest.bytes().next();
        let operator = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        if first == Some(b'#') {
            rest = &rest[rest.find('\n').unwrap_or(rest.len())..];
        } else if rest.starts_with("<(") || rest.starts_with(">(") {
            rest = &rest[1..];
        } else if operator.starts_with(['<', '>']) || rest.starts_with("&>") {
            let is_stdout = operator.len() == rest.len() || rest.starts_with("1>");
            let length = operator.find(|c| !"<>&|".contains(c)).unwrap_or(operator.len());
            let (operator, after) = operator.split_at(length);
            let after = skip_blanks(after.strip_prefix('-').unwrap_or(after));
            let target;
            (target, rest) = after.split_at(word_length(after));
            match operator {
                "<" => command.redirects.push((Redirect::Input, target)),
                "<<" => here_documents.push((items.len(), target.replace(['\'', '"', '\\'], ""))),
                ">" | ">|" if is_stdout => command.redirects.push((Redirect::Output, target)),
                "<<<" | "<&" | ">&" => {}
                _ => command.redirects.push((Redirect::Log, target)),
            }
        } else if first.is_none_or(|byte| b"\n;&|()".contains(&byte)) {
            if command != Simple::default() {
                items.push(Item::Command(std::mem::take(&mut command)));
            }
            let Some(first) = first else { return items };
            rest = &rest[1..];
            match first {
                b'(' => items.push(Item::OpenSubshell),
                b')' => items.push(Item::CloseSubshell),
                b'\n' => {
                    for (at, end) in here_documents.drain(..) {
                        let text;
                        (text, rest) = split_at_line(rest, &end);
                        if let Some(Item::Command(command)) = items.get_mut(at) {
                            command.redirects.push((Redirect::Text, text));
                        }
                    }
                }
                _ => {}
            }
        } else {
            let word;
            (word, rest) = rest.split_at(word_length(rest));
            command.words.push(word);
        }
    }
}

fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches([' ', '\t', '\r']);
        let Some(rest) = text.strip_prefix("\\\n") else { return text };
        text = rest;
    }
}

/// The text before this line, and the text after it.
fn split_at_line<'a>(text: &'a str, wanted: &str) -> (&'a str, &'a str) {
    let mut at = 0;
    for line in text.split_inclusive('\n') {
        if line.trim() == wanted {
            return (&text[..at], &text[at + line.len()..]);
        }
        at += line.len();
    }
    (text, "")
}

/// The first `most` words that a word's first `{a,b}` or `{1..9}` stands for.
pub fn expand_braces(word: &str, most: usize) -> Option<Vec<String>> {
    let mut at = 0;
    while *word.as_bytes().get(at)? != b'{' {
        at += unit_length(&word[at..]);
    }
    let (inside, after) = word[at + 1..].split_once('}')?;
    let join = |middle: &str| [&word[..at], middle, after].concat();
    if inside.contains(',') {
        return Some(inside.split(',').take(most).map(join).collect());
    }
    let (first, last) = inside.split_once("..")?;
    let width = if first.starts_with('0') { first.len().min(32) } else { 0 };
    let numbers = first.parse::<i64>().ok()?..=last.parse().ok()?;
    Some(numbers.take(most).map(|number| join(&format!("{number:0width$}"))).collect())
}

fn word_length(text: &str) -> usize {
    let mut at = 0;
    while text.as_bytes().get(at).is_some_and(|byte| !b" \t\r\n;&|()<>".contains(byte)) {
        at += unit_length(&text[at..]);
    }
    at
}

/// The length of the character, escape, quotation or substitution that the text starts with.
pub fn unit_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    // What closes each open construct, innermost last.
    let mut open: Vec<u8> = Vec::new();
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        at += 1;
        match (open.last().copied(), byte) {
            (Some(closer), _) if closer == byte => drop(open.pop()),
            (Some(b'\''), _) => {}
            (_, b'\\') => at += 1,
            (_, b'$') if matches!(bytes.get(at), Some(b'(' | b'{')) => {
                open.push(if bytes[at] == b'(' { b')' } else { b'}' });
                at += 1;
            }
            (_, b'`') => open.push(byte),
            (Some(b'"'), _) => {}
            (_, b'\'' | b'"') => open.push(byte),
            (Some(b')'), b'(') => open.push(b')'),
            _ => {}
        }
        if open.is_empty() {
            break;
        }
    }
    (at..text.len()).find(|&end| text.is_char_boundary(end)).unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<Vec<&str>> {
        let words = |item| if let Item::Command(it) = item { Some(it.words) } else { None };
        parse(text).into_iter().filter_map(words).collect()
    }

    #[test]
    fn quotes_substitutions_comments_and_here_documents_hide_operators() {
        let text = "a 'b; c' \"$(d \")\" | e)\"x \\\n f#g # h\ncat <<-'E' | i\nj\n\tE\nk&&l";
        let first = vec!["a", "'b; c'", "\"$(d \")\" | e)\"x", "f#g"];
        assert_eq!(words(text), [first, vec!["cat"], vec!["i"], vec!["k"], vec!["l"]]);
    }

    #[test]
    fn redirections_are_told_apart() {
        let redirects = vec![(Redirect::Input, "b"), (Redirect::Output, "c"), (Redirect::Log, "d")];
        let expected = Item::Command(Simple { words: vec!["a", "7"], redirects });
        assert_eq!(parse("a 7 <b > c 2>d 2>&1"), [expected]);
    }

    proptest::proptest! {
        #[test]
        fn any_text_is_accepted(text in "[a2é \\\\\n'\"`$(){}<>&|;#-]{0,24}") {
            parse(&text);
        }
    }
}
