//! A C header that defines the winner's parameters for the device and size chosen at compile time.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::io::Write;

use super::searches::{Search, Searches};
use super::{ExportError, Selection};
use crate::backend::build::is_unroll_factor;
use crate::journal::{Parameters, Reader, TuningSubject};
use crate::report::{evidence, text};
use crate::spec::BackendKind;

/// One branch of the header.
struct Choice<'a> {
    condition: String,
    comment: String,
    parameters: &'a Parameters,
}

pub fn write(
    reader: &mut Reader,
    selection: &Selection,
    out: &mut dyn Write,
) -> Result<Vec<String>, ExportError> {
    let searches = Searches::find(reader, selection)?;
    let tuning = searches.tuning("header")?;
    let won: Vec<_> = searches.all.iter().filter(|search| winner(search).is_some()).collect();
    if won.is_empty() {
        return Err(ExportError::NothingToExport("no configuration worked, so none has won"));
    }
    let mut macros = Macros::default();
    let devices: Vec<_> = won.chunk_by(|a, b| a.class == b.class).collect();
    let (mut choices, mut device_macros) = (Vec::new(), Vec::new());
    // The first device comes last, as the one for any device that is not named.
    for (position, &device) in devices.iter().enumerate().cycle().skip(1).take(devices.len()) {
        let Some(first) = device.first() else { continue };
        let target = macros.name("TARGET_", &text::class(&first.class));
        let mut tests = vec![format!("defined({target})")];
        tests.retain(|_| position > 0);
        device_macros.insert(if position == 0 { 0 } else { device_macros.len() }, target);
        for search in device.iter().filter(|_| device.len() > 1) {
            let size = format!("defined({})", macros.name("TARGET_SIZE_", &search.size));
            choices.extend(choice(tuning, search, [&tests[..], &[size]].concat().join(" && ")));
        }
        let compromise = searches.compromises.iter().find(|each| each.class == first.class);
        choices.extend(match compromise.filter(|_| device.len() > 1) {
            Some(compromise) => Some(Choice {
                condition: tests.concat(),
                comment: format!(
                    "{}, any size. {}",
                    text::class(&first.class),
                    evidence::losses(compromise)
                ),
                parameters: &compromise.parameters,
            }),
            None => choice(tuning, first, tests.concat()),
        });
    }
    out.write_all(render(tuning, &device_macros, &choices)?.as_bytes())?;
    let unfinished = won.iter().any(|search| search.winner().is_none());
    let remark = "the run has not named its winners, so these are the best so far";
    Ok(unfinished.then(|| remark.to_owned()).into_iter().collect())
}

fn winner(search: &Search) -> Option<(&Parameters, f64)> {
    match &search.verdict {
        Some(_) => search.winner().map(|winner| (&winner.parameters, winner.objective)),
        None => search.best.as_ref().and_then(|best| Some((&best.parameters, best.objective?))),
    }
}

fn choice<'a>(tuning: &TuningSubject, search: &'a Search, condition: String) -> Option<Choice<'a>> {
    let (parameters, value) = winner(search)?;
    let score = text::score(tuning.objectives.first()?, value);
    let comment = format!("{}: {score}", text::search(&search.class, &search.size));
    Some(Choice { condition, comment, parameters })
}

fn render(
    tuning: &TuningSubject,
    devices: &[String],
    choices: &[Choice],
) -> Result<String, ExportError> {
    let guard = format!("KTUNE_{}_H", identifier(&tuning.name).to_uppercase());
    let mut header =
        comment(&format!("The tuned parameters of {}, from ktune-slurm.", tuning.name));
    if let [first, others @ ..] = devices
        && !others.is_empty()
    {
        header += &comment(&format!("Define {first} (the default) or {}.", others.join(" or ")));
    }
    let _ = write!(header, "#ifndef {guard}\n#define {guard}\n\n");
    for (position, choice) in choices.iter().enumerate() {
        header += &match (position, choice.condition.as_str()) {
            (0, "") => String::new(),
            (_, "") => "#else\n".into(),
            (0, condition) => format!("#if {condition}\n"),
            (_, condition) => format!("#elif {condition}\n"),
        };
        header += &comment(&choice.comment);
        for (name, value) in choice.parameters {
            header += &definition(tuning.backend, name, value)?;
            header.push('\n');
        }
    }
    header += if choices.len() > 1 { "#endif\n\n#endif\n" } else { "\n#endif\n" };
    Ok(header)
}

/// A parameter as the kernel saw it while it was tuned.
pub fn definition(
    backend: BackendKind,
    name: &str,
    value: &serde_json::Value,
) -> Result<String, ExportError> {
    let text = text::c_value(value);
    if text.contains(char::is_control) || text.trim_end().ends_with('\\') || text.contains("/*") {
        return Err(ExportError::Unsuitable(format!(
            "the winner's {name} is {text:?}, which cannot stand in a #define; use --format json"
        )));
    }
    let name = identifier(name);
    let name = if name.starts_with(char::is_numeric) { format!("_{name}") } else { name };
    // `#pragma unroll` takes a constant, but does not expand a macro. At 0 it is ignored, which
    // gives the code that tuning got by removing it.
    Ok(match backend == BackendKind::Cuda && is_unroll_factor(&name) {
        true => format!("constexpr int {name} = {text};"),
        false => format!("#define {name} {text}"),
    })
}

fn comment(text: &str) -> String {
    format!("/* {} */\n", text::one_line(text, 2000).replace("*/", "* /").replace("/*", "/ *"))
}

fn identifier(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    if name.is_empty() { "_".into() } else { name }
}

/// Gives unlike texts unlike names.
#[derive(Default)]
struct Macros(HashMap<String, String>);

impl Macros {
    fn name(&mut self, prefix: &str, text: &str) -> String {
        let mut name = format!("{prefix}{}", identifier(text));
        while self.0.entry(name.clone()).or_insert_with(|| text.to_owned()) != text {
            name.push('_');
        }
        name
    }
}
