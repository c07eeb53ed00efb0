//! Cuts a shell line into its commands, far enough to tell whether the line is complete.

/// The words of each simple command, as typed. Text in quotes or brackets stays in its word.
pub type Commands<'a> = Vec<Vec<&'a str>>;

const OPENERS: [&str; 7] = ["if", "for", "while", "until", "case", "select", "{"];
const CLOSERS: [&str; 4] = ["fi", "done", "esac", "}"];
/// Reserved words that a command may follow.
const BEFORE_COMMAND: [&str; 9] = ["if", "while", "until", "{", "do", "then", "else", "elif", "!"];

/// The error says why the line needs the lines around it.
pub fn commands(line: &str) -> Result<Commands<'_>, String> {
    let commands = split(line)?;
    let first = commands.first().and_then(|words| words.first());
    if let Some(word) =
        first.filter(|word| CLOSERS.contains(word) || ["do", "then", "else", "elif"].contains(word))
    {
        return Err(format!("`{word}` continues an earlier line"));
    }
    let mut open = Vec::new();
    for words in &commands {
        let reserved = words.iter().take_while(|word| BEFORE_COMMAND.contains(word)).count();
        let defines_function = words[0] == "function" || words.iter().any(|it| it.ends_with("()"));
        for (at, word) in words.iter().enumerate() {
            if OPENERS.contains(word) && (at <= reserved || (defines_function && *word == "{")) {
                open.push(*word);
            } else if CLOSERS.contains(word) {
                open.pop();
            }
        }
    }
    match open.first() {
        Some(word) => Err(format!("`{word}` is not closed on this line")),
        None => Ok(commands),
    }
}

fn split(line: &str) -> Result<Commands<'_>, String> {
    let bytes = line.as_bytes();
    let (mut commands, mut words) = (Vec::new(), Vec::new());
    let (mut at, mut awaits_command) = (0, false);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b' ' | b'\t' => at += 1,
            b'#' => break,
            b';' | b'|' | b'&' | b')' if !bytes[at..].starts_with(b"&>") => {
                awaits_command = byte == b'|' || bytes[..=at].ends_with(b"&&");
                commands.extend((!words.is_empty()).then(|| std::mem::take(&mut words)));
                at += 1;
            }
            _ => {
                let end = word_end(bytes, at)?;
                words.push(&line[at..end]);
                (at, awaits_command) = (end, false);
            }
        }
    }
    if awaits_command {
        return Err("the command continues on the next line".into());
    }
    commands.extend((!words.is_empty()).then_some(words));
    Ok(commands)
}

fn word_end(bytes: &[u8], start: usize) -> Result<usize, String> {
    /// Stands for `$'`, in which a backslash escapes the quote.
    const ESCAPED_QUOTE: u8 = b'$';
    // What ends each quote or bracket that is open.
    let mut open = Vec::new();
    let mut at = start;
    while let Some(&byte) = bytes.get(at) {
        let before = at.checked_sub(1).map(|before| bytes[before]);
        match (open.last().copied(), byte) {
            (Some(b'\''), b'\'') | (Some(ESCAPED_QUOTE), b'\'') => drop(open.pop()),
            (Some(b'\''), _) => {}
            (_, b'\\') => at += 1,
            (Some(ESCAPED_QUOTE), _) => {}
            (Some(end), _) if end == byte => drop(open.pop()),
            (Some(b'`'), _) => {}
            (_, b'$') if bytes.get(at + 1) == Some(&b'(') => {
                open.push(b')');
                at += 1;
            }
            (_, b'$') if bytes.get(at + 1) == Some(&b'{') => open.push(b'}'),
            (_, b'`') => open.push(byte),
            (Some(b'"'), _) => {}
            (Some(b'}'), b'\'') if open.contains(&b'"') => {}
            (_, b'$') if bytes.get(at + 1) == Some(&b'\'') => {
                open.push(ESCAPED_QUOTE);
                at += 1;
            }
            (_, b'\'' | b'"') => open.push(byte),
            (Some(b'}'), _) => {}
            (_, b'(') => open.push(b')'),
            (None, b'<') if bytes[at..].starts_with(b"<<<") => at += 2,
            (None, b'<') if bytes[at..].starts_with(b"<<") => {
                return Err("`<<` takes its text from the lines below".into());
            }
            // As in `2>&1`, `>|` and `&>`.
            (None, b'&' | b'|') if at == start || matches!(before, Some(b'<' | b'>')) => {}
            (None, b' ' | b'\t' | b';' | b'|' | b'&' | b')') => break,
            _ => {}
        }
        at += 1;
    }
    match open.first() {
        Some(b')' | b'}') => Err("a bracket is not closed on this line".into()),
        Some(_) => Err("a quote is not closed on this line".into()),
        None => Ok(at.min(bytes.len())),
    }
}
