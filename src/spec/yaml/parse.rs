//! Builds the tree from the parser's events, within limits.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use regex::{Captures, Regex};
use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, Span};

use super::feed::Feed;
use super::{Content, Entry, Yaml};
use crate::spec::flaw::{Checked, Flaw};

const DEEPEST: usize = 32;
/// What aliases may add to a document: a node counts 1, and a scalar its length too.
const MOST_ALIASED: usize = 4 << 20;
/// The nodes that a streamed document may keep at one time.
const MOST_HELD: usize = 1_100_000;

/// A node, with its weight and depth once aliases are expanded.
#[derive(Clone)]
struct Built {
    node: Yaml,
    weight: usize,
    depth: usize,
}

struct Open {
    start: usize,
    anchor: usize,
    is_list: bool,
    children: Vec<Yaml>,
    weight: usize,
    depth: usize,
}

/// Python's JSON writes an emoji as two `\u` escapes, which YAML has no meaning for.
pub fn join_surrogates(text: &mut String) {
    if !text.trim_start().starts_with(['{', '[']) || !text.contains("\\u") {
        return;
    }
    // The first alternative skips an escaped backslash.
    let Ok(escapes) = Regex::new(r"\\\\|\\u[dD][89abAB]..\\u[dD]...") else { return };
    let joined = escapes.replace_all(text, |found: &Captures| {
        let character = serde_json::from_str::<char>(&format!("\"{}\"", &found[0])).ok();
        character.filter(|&c| c != '\\').map_or(found[0].to_owned(), String::from)
    });
    if let std::borrow::Cow::Owned(joined) = joined {
        *text = joined;
    }
}

pub fn parse(text: &str) -> Checked<Yaml> {
    let offsets = Offsets { text, characters: 0, bytes: 0 };
    build(offsets, Parser::new_from_str(text), None)
}

type TakeItem<'a> = &'a mut dyn FnMut(Yaml) -> Checked<()>;

/// Parses a large document in bounded memory. If it is a list, `take_item` gets each item, and
/// the list that is returned is empty.
pub fn parse_streaming(text: &str, take_item: TakeItem) -> Checked<Yaml> {
    let feed = Feed::new(text);
    let offsets = Offsets { text, characters: feed.prefix.len(), bytes: feed.start };
    let mut was_cut = false;
    let events = Parser::new_from_iter(feed.characters()).take_while(|_| {
        was_cut = feed.was_cut();
        !was_cut
    });
    let root = build(offsets, events, Some(take_item));
    if was_cut {
        return Err(Flaw::new(0..0, "one value or list in this file is too long for a table"));
    }
    root
}

fn build<'a>(
    mut offsets: Offsets,
    events: impl Iterator<Item = Result<(Event<'a>, Span), ScanError>>,
    mut take_item: Option<TakeItem>,
) -> Checked<Yaml> {
    let text = offsets.text;
    let mut open: Vec<Open> = Vec::new();
    let mut anchors: HashMap<usize, Built> = HashMap::new();
    let (mut root, mut aliased) = (None, 0);
    // Nodes in memory, and those of them that an anchor may keep there.
    let (mut held, mut anchored) = (0, 0);
    for event in events {
        let (event, marks) = event.map_err(|error| syntax_flaw(&error, &mut offsets))?;
        let span = offsets.of(marks.start)..offsets.of(marks.end);
        held += 1;
        if held > MOST_HELD && take_item.is_some() {
            return Err(Flaw::new(
                span,
                "a table's lists and anchors hold a million values at most",
            ));
        }
        let too_deep = || Flaw::new(span.clone(), format!("this nests more than {DEEPEST} deep"));
        let (built, anchor) = match event {
            Event::Scalar(.., Some(tag)) if !tag.is_yaml_core_schema() => {
                return Err(Flaw::new(span, format!("YAML reads `{tag}` before this as a tag"))
                    .help("write `not` for `!`, or put the text in quotes"));
            }
            Event::Scalar(value, style, anchor, _) => {
                let node = scalar(text, &value, style != ScalarStyle::Plain, span);
                (Built { node, weight: 1 + value.len(), depth: 0 }, anchor)
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                if open.len() >= DEEPEST {
                    return Err(too_deep());
                }
                let start = span.start;
                let is_list = matches!(event, Event::SequenceStart(..));
                let children = Vec::new();
                open.push(Open { start, anchor, is_list, children, weight: 1, depth: 1 });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open { start, anchor, children, weight, depth, .. }) = open.pop() else {
                    continue;
                };
                let content = match event {
                    Event::MappingEnd => Content::Map(entries(text, &children)?.into()),
                    _ => Content::List(items(text, &children).into()),
                };
                (Built { node: Yaml { content, span: start..span.end }, weight, depth }, anchor)
            }
            Event::Alias(anchor) => {
                let Some(built) = anchors.get(&anchor) else {
                    return Err(Flaw::new(span, "this alias is inside what it refers to"));
                };
                aliased += built.weight;
                if aliased > MOST_ALIASED {
                    return Err(Flaw::new(span, "the aliases expand to more than 4 MiB"));
                }
                if open.len() + built.depth > DEEPEST {
                    return Err(too_deep());
                }
                (built.clone(), 0)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, built.clone());
            anchored = held;
        }
        if let (Some(take_item), [Open { is_list: true, .. }]) = (&mut take_item, &open[..]) {
            take_item(built.node)?;
            held = anchored;
            continue;
        }
        match open.last_mut() {
            Some(parent) => {
                parent.weight += built.weight;
                parent.depth = parent.depth.max(built.depth + 1);
                parent.children.push(built.node);
            }
            None if matches!(built.node.content, Content::Null) => {}
            None if root.is_none() => root = Some(built.node),
            None => {
                return Err(built.node.flaw("a second document starts here").help("remove `---`"));
            }
        }
    }
    root.ok_or_else(|| Flaw::new(0..0, "the file is empty"))
}

/// Turns the parser's positions, which count characters and mostly grow, into byte offsets.
struct Offsets<'a> {
    text: &'a str,
    characters: usize,
    bytes: usize,
}

impl Offsets<'_> {
    fn of(&mut self, marker: Marker) -> usize {
        let (before, after) = self.text.split_at(self.bytes);
        if marker.index() >= self.characters {
            for c in after.chars().take(marker.index() - self.characters) {
                self.bytes += c.len_utf8();
                self.characters += 1;
            }
        } else {
            for c in before.chars().rev().take(self.characters - marker.index()) {
                self.bytes -= c.len_utf8();
                self.characters -= 1;
            }
        }
        self.bytes
    }
}

fn syntax_flaw(error: &ScanError, offsets: &mut Offsets) -> Flaw {
    let at = offsets.of(*error.marker());
    let start = offsets.text[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let line = offsets.text[start..].lines().next().unwrap_or_default();
    let is_json = offsets.text.trim_start().starts_with('{');
    let help = if offsets.text.trim_start().starts_with("```") {
        "remove the Markdown fence around the text"
    } else if offsets.text.contains('\u{a0}') {
        "the file has a no-break space, as text pasted from a web page may; retype the spaces"
    } else if offsets.text.lines().any(|line| line.trim_start().starts_with("//")) {
        "`//` starts no comment here; YAML has `#`, and JSON has none"
    } else if is_json {
        "check the brackets, commas and quotes at and before this place"
    } else if line.trim_start_matches(' ').starts_with('\t') {
        "indent with spaces, not tabs"
    } else if error.info().contains("escape") {
        "put text that holds backslashes in single quotes"
    } else if line.contains(['[', '{']) {
        "close each bracket, and put an expression in quotes if it has brackets of its own"
    } else {
        "check the indentation, and put text that holds `: ` in quotes"
    };
    let format = if is_json { "JSON" } else { "YAML" };
    Flaw::new(at..at + 1, format!("this is not valid {format}: {}", error.info())).help(help)
}

fn scalar(source: &str, text: &str, quoted: bool, span: Range<usize>) -> Yaml {
    if !quoted && matches!(text, "" | "~" | "null" | "Null" | "NULL") {
        return Yaml { content: Content::Null, span };
    }
    let start = span.start + usize::from(quoted);
    let offset = source.get(start..).is_some_and(|rest| rest.starts_with(text)).then_some(start);
    Yaml { content: Content::Scalar { text: text.into(), quoted, offset }, span }
}

/// Inside `[...]` and `{...}` YAML cuts `range(1, 9)` at the comma. This joins `first` with as
/// many of the following pieces as close its parentheses, and says how many that took.
fn rejoin<'a>(
    source: &str,
    first: &Yaml,
    following: impl Iterator<Item = &'a Yaml>,
) -> Option<(Yaml, usize)> {
    const MOST_PIECES: usize = 64;
    let opened = |node: &Yaml| {
        let text = node.as_text().filter(|_| !node.is_quoted())?;
        Some(text.matches('(').count() as isize - text.matches(')').count() as isize)
    };
    let mut unclosed = opened(first).filter(|&count| count > 0)?;
    let mut end = first.span.end;
    for (at, piece) in following.take(MOST_PIECES).enumerate() {
        source.get(end..piece.span.start).filter(|between| between.trim() == ",")?;
        unclosed += opened(piece)?;
        end = piece.span.end;
        if unclosed <= 0 {
            let span = first.span.start..end;
            return Some((scalar(source, source.get(span.clone())?, false, span), at + 1));
        }
    }
    None
}

fn items(source: &str, mut children: &[Yaml]) -> Vec<Yaml> {
    let mut items = Vec::new();
    while let Some((first, rest)) = children.split_first() {
        let (item, taken) = rejoin(source, first, rest.iter()).unwrap_or((first.clone(), 0));
        items.push(item);
        children = &rest[taken..];
    }
    items
}

fn entries(source: &str, children: &[Yaml]) -> Checked<Vec<Entry>> {
    let (mut pairs, _) = children.as_chunks();
    let (mut entries, mut merged) = (Vec::<Entry>::new(), Vec::new());
    let mut names = HashSet::new();
    while let Some(([key, value], rest)) = pairs.split_first() {
        let bare = rest.iter().take_while(|[_, value]| matches!(value.content, Content::Null));
        let (mut value, taken) =
            rejoin(source, value, bare.map(|[key, _]| key)).unwrap_or((value.clone(), 0));
        pairs = &rest[taken..];
        let Content::Scalar { text: name, quoted, .. } = &key.content else {
            return Err(key.is_not("a name before the colon"));
        };
        if matches!(value.content, Content::Null) {
            value.span = key.span.clone();
        }
        if &**name == "<<" && !quoted {
            for other in value.items() {
                merged.extend_from_slice(other.entries()?);
            }
        } else if names.insert(name.clone()) {
            entries.push(Entry { name: name.clone(), key: key.span.clone(), value });
        } else {
            let first = entries.iter().find(|entry| entry.name == *name);
            let before = first.and_then(|entry| source.get(..entry.key.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            return Err(key
                .flaw(format!("`{name}` is given twice"))
                .help(format!("it is also on line {line}; remove or rename one of them")));
        }
    }
    entries.extend(merged.into_iter().filter(|entry| names.insert(entry.name.clone())));
    Ok(entries)
}
