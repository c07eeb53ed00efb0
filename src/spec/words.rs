//! Names, and whole words in text.

pub fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Whether it can name a macro and an environment variable.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.is_ascii()
        && name.chars().all(is_in_word)
}

/// Cuts text into whole words and the runs between them.
pub fn split_words(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let in_word = is_in_word(rest.chars().next()?);
        let (piece, after) =
            rest.split_at(rest.find(|c| is_in_word(c) != in_word).unwrap_or(rest.len()));
        rest = after;
        Some(piece)
    })
}

pub fn has_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(at, _)| {
        !text[..at].ends_with(is_in_word) && !text[at + word.len()..].starts_with(is_in_word)
    })
}

/// The known name that is this one, or else the only one that differs from it in letter case.
pub fn only_match<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let alike: Vec<_> = known.filter(|known| known.eq_ignore_ascii_case(name)).collect();
    alike.iter().copied().find(|known| *known == name || alike.len() == 1)
}
