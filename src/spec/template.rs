//! Text with placeholders that a configuration fills.

use serde::{Deserialize, Serialize};

use super::EvalError;
use super::bindings::Bindings;
use super::words::is_identifier;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Template(pub Vec<Piece>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Piece {
    Text(String),
    Slot(usize),
    BuildDir,
}

impl Template {
    pub fn text(text: impl Into<String>) -> Self {
        Self(vec![Piece::Text(text.into())])
    }

    pub fn push(&mut self, piece: Piece) {
        match (self.0.last_mut(), piece) {
            (Some(Piece::Text(last)), Piece::Text(text)) => last.push_str(&text),
            (_, piece) => self.0.push(piece),
        }
    }

    /// Its text, if it has no placeholders.
    pub fn as_text(&self) -> Option<&str> {
        match self.0.as_slice() {
            [] => Some(""),
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }

    pub fn slots(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Slot(slot) => Some(*slot),
            _ => None,
        })
    }

    pub fn fill(&self, bindings: &Bindings, build_dir: &str) -> Result<String, EvalError> {
        let mut filled = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => filled.push_str(text),
                Piece::Slot(slot) => filled.push_str(&bindings.slot(*slot)?.to_string()),
                Piece::BuildDir => filled.push_str(build_dir),
            }
        }
        Ok(filled)
    }
}

#[derive(Debug, PartialEq)]
pub enum Part<'a> {
    Text(&'a str),
    Placeholder(&'a str),
}

/// Finds each `{name}`. `{{name}}` gives the text `{name}`; `${name}` and all other braces stand
/// for themselves, so that JSON, awk and shell variables need no escapes.
pub fn placeholders(text: &str) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    let mut done = 0;
    for (open, _) in text.match_indices('{') {
        let inside = &text[open + 1..];
        let Some(length) = inside.find(['{', '}']).filter(|&at| inside[at..].starts_with('}'))
        else {
            continue;
        };
        let (name, end) = (&inside[..length], open + length + 2);
        if !is_identifier(name) || text[..open].ends_with('$') {
            continue;
        }
        if text[..open].ends_with('{') && text[end..].starts_with('}') {
            parts.extend([Part::Text(&text[done..open - 1]), Part::Text(&text[open..end])]);
            done = end + 1;
        } else {
            parts.extend([Part::Text(&text[done..open]), Part::Placeholder(name)]);
            done = end;
        }
    }
    parts.push(Part::Text(&text[done..]));
    parts
}

/// The position of the word that a shell would run as code, as in `env A=1 bash -ec SCRIPT`.
pub fn shell_script<S: AsRef<str>>(words: &[S]) -> Option<usize> {
    const SHELLS: &[&str] = &["sh", "bash", "dash", "zsh", "ksh", "ash", "csh", "tcsh", "fish"];
    let is_shell =
        |word: &S| word.as_ref().rsplit('/').next().is_some_and(|name| SHELLS.contains(&name));
    let mut rest =
        words.iter().map(S::as_ref).enumerate().skip(words.iter().position(is_shell)? + 1);
    let mut reads_script = false;
    while let Some((at, word)) = rest.next() {
        if !word.starts_with(['-', '+']) {
            return reads_script.then_some(at);
        }
        if !word.starts_with("--") {
            reads_script |= word.contains('c');
            if word.ends_with(['o', 'O']) {
                rest.next();
            }
        }
    }
    None
}
