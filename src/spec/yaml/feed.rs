//! Feeds a large document to the parser, and bounds how far the parser reads ahead.

use std::cell::Cell;

const DOCUMENT_START: &str = "--- ";
/// The limit between two parser events. Punctuation counts more, because the parser stores tokens.
const MOST_AHEAD: usize = 36 << 20;
const TOKEN_WEIGHT: usize = 24;

pub struct Feed<'a> {
    /// Replaces the text before `start`.
    pub prefix: &'static str,
    pub start: usize,
    text: &'a str,
    ahead: Cell<usize>,
}

impl<'a> Feed<'a> {
    /// A document in brackets could be a mapping's key, so the parser would hold all its tokens
    /// until the end. After `---` on the same line it cannot be one.
    pub fn new(text: &'a str) -> Self {
        let is_preamble =
            |line: &&str| matches!(line.trim(), "" | "---") || line.trim_start().starts_with('#');
        let start = text.split_inclusive('\n').take_while(is_preamble).map(str::len).sum();
        let (prefix, start) = match text[start..].trim_start().starts_with(['[', '{']) {
            true => (DOCUMENT_START, start),
            false => ("", 0),
        };
        Self { prefix, start, text, ahead: Cell::new(0) }
    }

    /// The characters to parse. They end early if the parser reads too far ahead.
    pub fn characters(&self) -> impl Iterator<Item = char> {
        self.prefix.chars().chain(self.text[self.start..].chars()).take_while(|c| {
            let weight = if matches!(c, ',' | ':' | '[' | '{') { TOKEN_WEIGHT } else { 1 };
            self.ahead.set(self.ahead.get() + weight);
            self.ahead.get() <= MOST_AHEAD
        })
    }

    /// Call it at each event. Says whether the text was cut short.
    pub fn was_cut(&self) -> bool {
        self.ahead.replace(0) > MOST_AHEAD
    }
}
