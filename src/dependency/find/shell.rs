//! Follows shell text without running it: its variables, its directory and its commands.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::syntax::{self, Item, Redirect, Simple, unit_length};
use super::{Role, Search};
use crate::spec::PARAMETER_PREFIX;

/// A placeholder in a word, for text that is known only when the command runs.
pub const UNKNOWN: char = '\u{1}';
const KEYWORDS: &[&str] = &["if", "then", "else", "elif", "while", "until", "do", "!", "{"];
const MOST_TURNS: usize = 64;
/// Longer than any path, and short enough that `a=$a$a` cannot exhaust the memory.
const LONGEST_VALUE: usize = 1 << 16;

/// What a command inherits.
#[derive(Clone)]
pub struct Scope {
    pub directory: Rc<Path>,
    /// Each value, and whether it is exported. The others are those of this process.
    variables: BTreeMap<String, (String, bool)>,
    /// `$0`, `$1` and so on; empty if they are unknown.
    pub arguments: Vec<String>,
    /// The script that is being read.
    pub script: Option<PathBuf>,
}

impl Scope {
    pub fn new(directory: Rc<Path>) -> Self {
        Self { directory, variables: BTreeMap::new(), arguments: Vec::new(), script: None }
    }

    pub fn export(&mut self, name: &str, value: &str) {
        self.variables.insert(name.into(), (value.into(), true));
    }

    pub fn exported(&self) -> impl Iterator<Item = (&str, &str)> {
        let known = self.variables.iter().filter(|(_, it)| it.1 && !it.0.contains(UNKNOWN));
        known.map(|(name, (value, _))| (name.as_str(), value.as_str()))
    }

    pub fn sets(&self, name: &str) -> bool {
        self.variables.contains_key(name)
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        match name {
            "PWD" => Some(self.directory.to_string_lossy().into_owned()),
            "BASH_SOURCE" | "BASH_SOURCE[0]" => Some(self.script.as_ref()?.to_str()?.into()),
            "@" | "*" => Some(self.arguments.get(1..)?.join(" ")),
            _ => match (name.parse::<usize>(), self.variables.get(name)) {
                (Ok(at), _) => self.arguments.get(at).cloned(),
                (_, Some((value, _))) => Some(value.clone()),
                // These differ between the driver and its tasks.
                _ if name.starts_with("KTUNE_") => None,
                _ if name.starts_with("SLURM_") && name != "SLURM_SUBMIT_DIR" => None,
                _ => std::env::var(name).ok(),
            },
        }
    }

    pub fn enter(&mut self, directory: &str) {
        self.set("OLDPWD", &self.directory.clone().to_string_lossy());
        self.directory = crate::dependency::normalize(&self.directory.join(directory)).into();
    }

    fn set(&mut self, name: &str, value: &str) {
        let inherited = || std::env::var_os(name).is_some();
        let is_exported = self.variables.get(name).map_or_else(inherited, |it| it.1);
        self.variables.insert(name.into(), (value.into(), is_exported));
    }
}

/// The name and value of `NAME=value`.
pub fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| !name.is_empty() && name.chars().all(is_in_a_name))
}

fn is_in_a_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The start of what `seq` prints for whole numbers.
fn sequence(arguments: &[String]) -> Option<String> {
    let numbers: Vec<i64> = arguments.iter().map(|it| it.parse().ok()).collect::<Option<_>>()?;
    let (first, step, last) = match numbers[..] {
        [last] => (1, 1, last),
        [first, last] => (first, 1, last),
        [first, step, last] if step > 0 => (first, step.try_into().ok()?, last),
        _ => return None,
    };
    let numbers = (first..=last).step_by(step).take(MOST_TURNS);
    Some(numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(" "))
}

impl Search<'_> {
    /// Returns what the last command prints, where that is a path that can be worked out.
    pub fn shell(&mut self, text: &str, scope: &mut Scope) -> Option<String> {
        self.nested(|search| {
            let (mut outer, mut printed) = (Vec::new(), None);
            // The variable and the values of each open `for`.
            let mut loops: Vec<(String, Vec<String>)> = Vec::new();
            // For each open brace, the scope to go back to if it holds a function's body.
            let mut braces: Vec<Option<Scope>> = Vec::new();
            let mut is_function = false;
            for item in syntax::parse(text) {
                let mut command = match item {
                    Item::Command(command) => command,
                    Item::OpenSubshell => {
                        outer.push(scope.directory.clone());
                        continue;
                    }
                    Item::CloseSubshell => {
                        is_function = true;
                        outer.pop().into_iter().for_each(|it| scope.directory = it);
                        continue;
                    }
                };
                if let ["function", _, ..] = command.words[..] {
                    command.words.drain(..2);
                    is_function = true;
                }
                if command.words.first() == Some(&"{") {
                    braces.push(is_function.then(|| scope.clone()));
                    scope.arguments.truncate(if is_function { 1 } else { usize::MAX });
                }
                is_function &= command.words.is_empty();
                let keywords = command.words.iter().take_while(|it| KEYWORDS.contains(it)).count();
                let first = command.words.drain(..keywords).next();
                match command.words[..] {
                    ["for", name, "in", ref values @ ..] => {
                        loops.push((name.into(), search.expand_all(values, scope)));
                        continue;
                    }
                    ["}", ..] => braces.pop().flatten().into_iter().for_each(|it| *scope = it),
                    ["done", ..] => drop(loops.pop()),
                    ["pushd", ..] => outer.push(scope.directory.clone()),
                    ["popd", ..] => outer.pop().into_iter().for_each(|it| scope.directory = it),
                    _ if matches!(first, Some("while" | "until")) => loops.push(Default::default()),
                    _ => {}
                }
                let is_used = |name: &str| {
                    let targets = command.redirects.iter().map(|(_, target)| target);
                    let mut uses = command
                        .words
                        .iter()
                        .chain(targets)
                        .flat_map(|word| word.split('$').skip(1));
                    uses.any(|text| text.trim_start_matches('{').starts_with(name))
                };
                match loops.iter().rfind(|(name, values)| !values.is_empty() && is_used(name)) {
                    Some((name, values)) => values.iter().take(MOST_TURNS).for_each(|value| {
                        scope.set(name, value);
                        search.simple(&command, scope);
                    }),
                    None => printed = search.simple(&command, scope),
                }
            }
            printed
        })?
    }

    fn simple(&mut self, command: &Simple<'_>, scope: &mut Scope) -> Option<String> {
        if !self.take_step() {
            return None;
        }
        let is_declaration =
            |word: &&str| ["export", "local", "readonly", "declare"].contains(word);
        if command.words.first().is_some_and(is_declaration) {
            for word in &command.words[1..] {
                let (name, value) = match assignment(word) {
                    Some((name, value)) => (name, Some(self.expand(value, scope, true).concat())),
                    None => (*word, scope.variable(word)),
                };
                match value {
                    Some(value) if command.words[0] == "export" => scope.export(name, &value),
                    Some(value) => scope.set(name, &value),
                    None => {}
                }
            }
            return None;
        }
        let settings = command.words.iter().map_while(|word| assignment(word));
        let settings: Vec<_> = settings
            .map(|(name, value)| (name, self.expand(value, scope, true).concat()))
            .collect();
        let words = self.expand_all(&command.words[settings.len()..], scope);
        for (redirect, target) in &command.redirects {
            if *redirect == Redirect::Text {
                self.here_document(target, &words, scope);
                continue;
            }
            let target = self.expand(target, scope, true).concat();
            if *redirect != Redirect::Input && target.contains(UNKNOWN) {
                self.input = Role::Named;
            }
            match redirect {
                Redirect::Input => {
                    if let Some(path) = self.add(&target, scope, self.input, 0) {
                        self.follow_file(&path, scope);
                    }
                }
                Redirect::Output => self.add_printed(&target, &words, scope),
                _ => drop(self.add(&target, scope, Role::Written, 0)),
            }
        }
        let Some((program, arguments)) = words.split_first() else {
            settings.iter().for_each(|(name, value)| scope.set(name, value));
            return None;
        };
        let operand = arguments.iter().rfind(|word| !word.starts_with('-'));
        match program.as_str() {
            "cd" if arguments == ["-"] => scope.enter(&scope.variable("OLDPWD")?),
            "cd" | "pushd" => scope.enter(operand?),
            "pwd" => return scope.variable("PWD"),
            "echo" => return Some(arguments.join(" ")),
            "seq" => return sequence(arguments),
            "trap" => {
                // It runs last, and so changes nothing for the commands that follow.
                let (text, before) = (arguments.first()?, (self.input, self.has_cleaned));
                self.shell(text, &mut scope.clone());
                (self.input, self.has_cleaned) = before;
            }
            "realpath" | "readlink" => {
                return Some(scope.directory.join(operand?).to_str()?.into());
            }
            "dirname" => return Some(operand?.rsplit_once('/').map_or(".", |it| it.0).into()),
            "shift" if scope.arguments.len() > 1 => drop(scope.arguments.remove(1)),
            "eval" => drop(self.shell(&arguments.join(" "), scope)),
            "." | "source" => self.source(arguments.first()?, scope),
            _ if settings.is_empty() => self.command(&words, scope),
            _ => {
                let mut scope = scope.clone();
                settings.iter().for_each(|(name, value)| scope.export(name, value));
                self.command(&words, &scope);
            }
        }
        None
    }

    fn expand_all(&mut self, words: &[&str], scope: &Scope) -> Vec<String> {
        let mut expanded = Vec::with_capacity(words.len());
        for &word in words {
            if word == "\"$@\"" && !scope.arguments.is_empty() {
                expanded.extend_from_slice(&scope.arguments[1..]);
                continue;
            }
            let may_be_pattern = (word.contains(['*', '?'])
                || word.find('[').is_some_and(|at| word[at..].contains(']')))
                && !word.ends_with(['\'', '"', '}'])
                && !word.contains("$?");
            let fields = match syntax::expand_braces(word, MOST_TURNS) {
                Some(words) => words.iter().flat_map(|it| self.expand(it, scope, false)).collect(),
                None => self.expand(word, scope, false),
            };
            for field in fields {
                match may_be_pattern.then(|| self.matches(&field, scope)).flatten() {
                    Some(names) => expanded.extend_from_slice(&names),
                    None => expanded.push(field),
                }
            }
        }
        expanded
    }

    /// The fields of a word. With `is_whole` they are not split at spaces.
    fn expand(&mut self, word: &str, scope: &Scope, is_whole: bool) -> Vec<String> {
        if !word.contains(['$', '`', '\'', '"', '\\', '~']) {
            return vec![word.into()];
        }
        let mut fields = vec![String::new()];
        let mut rest = word;
        if let (Some(after), Some(home)) = (word.strip_prefix("~/"), scope.variable("HOME")) {
            (fields[0], rest) = (home + "/", after);
        }
        let mut is_quoted = false;
        while !rest.is_empty() && fields.iter().map(String::len).sum::<usize>() < LONGEST_VALUE {
            let length = match rest.as_bytes() {
                [b'"', ..] => 1,
                [b'\'', ..] if is_quoted => 1,
                [b'$', b'0'..=b'9' | b'@' | b'*' | b'$' | b'?' | b'#' | b'!', ..] => 2,
                [b'$', b'(' | b'{', ..] => unit_length(rest),
                [b'$', ..] => 1 + rest[1..].find(|c| !is_in_a_name(c)).unwrap_or(rest.len() - 1),
                _ => unit_length(rest),
            };
            let unit;
            (unit, rest) = rest.split_at(length);
            is_quoted ^= unit == "\"";
            let is_substitution = unit.len() > 1 && unit.starts_with(['$', '`']);
            let text = match unit.as_bytes()[0] {
                _ if is_substitution => self.substitute(unit, scope).unwrap_or(UNKNOWN.into()),
                b'"' => continue,
                b'\\' => unit[1..].trim_start_matches('\n').into(),
                b'\'' if !is_quoted => unit.trim_matches('\'').into(),
                _ => unit.into(),
            };
            let splits = is_substitution && !is_quoted && !is_whole;
            let mut parts = text.split(|c: char| splits && c.is_whitespace());
            fields.last_mut().into_iter().for_each(|last| last.extend(parts.next()));
            fields.extend(parts.map(String::from));
        }
        fields.retain(|field| !field.is_empty() || word.contains(['"', '\'']));
        fields
    }

    fn substitute(&mut self, unit: &str, scope: &Scope) -> Option<String> {
        let inside = |open, close| unit.strip_prefix(open)?.strip_suffix(close);
        if unit.starts_with("$((") {
            return None;
        }
        if let Some(text) = inside("$(", ")").or_else(|| inside("`", "`")) {
            return self.shell(text, &mut scope.clone());
        }
        let text = inside("${", "}").unwrap_or(&unit[1..]);
        self.finder.uses_job_variables |=
            text.starts_with("KTUNE_TASK") || text.starts_with(PARAMETER_PREFIX);
        if let Some(name) = text.strip_suffix("%/*") {
            return Some(scope.variable(name)?.rsplit_once('/')?.0.into());
        }
        let Some((name, default)) = text.split_once(":-").or_else(|| text.split_once(":=")) else {
            return scope.variable(text);
        };
        let given = scope.variable(name).filter(|value| !value.is_empty());
        given.or_else(|| self.nested(|search| search.expand(default, scope, true).concat()))
    }
}
