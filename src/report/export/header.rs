//! A C header that defines the winner's macros for the device and size chosen at compile time.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::io::Write;

use super::build::{Build, identifier};
use super::searches::{Search, Searches};
use super::{ExportError, Selection};
use crate::journal::{BuiltWith, Parameters, Reader, Record, TuningSubject};
use crate::report::{evidence, text};
use crate::spec::BackendKind;

/// One branch of the header.
struct Choice<'a> {
    condition: String,
    comment: String,
    parameters: &'a Parameters,
    build: Build,
}

/// The journal's recipes, and whether a needed recipe was missing.
#[derive(Default)]
struct Recipes {
    all: Vec<BuiltWith>,
    any_missing: bool,
}

impl Recipes {
    /// What the configuration's builds for these searches have in common.
    fn build(&mut self, searches: &[&Search], parameters: &Parameters) -> Build {
        let each = searches.iter().filter_map(|search| {
            let mut all = self.all.iter().filter(|recipe| recipe.parameters == *parameters);
            all.rfind(|recipe| recipe.class == search.class && recipe.size == search.size)
        });
        each.map(Build::of_recipe).reduce(Build::shared_with).unwrap_or_else(|| {
            self.any_missing = true;
            Build::of_parameters(parameters)
        })
    }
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
    let winners = won.iter().filter_map(|search| Some(winner(search)?.0));
    let wanted: Vec<_> =
        winners.chain(searches.compromises.iter().map(|each| &each.parameters)).collect();
    let mut recipes = Recipes::default();
    reader.records(|record, _| {
        if let Record::Recipe(recipe) = record
            && wanted.contains(&&recipe.parameters)
        {
            recipes.all.push(*recipe);
        }
    })?;
    let mut macros = Macros::default();
    let devices: Vec<_> = won.chunk_by(|a, b| a.class == b.class).collect();
    let (mut choices, mut device_macros) = (Vec::new(), Vec::new());
    // The first device comes last, as the default for devices that are not named.
    for (position, &device) in devices.iter().enumerate().cycle().skip(1).take(devices.len()) {
        let Some(first) = device.first() else { continue };
        let target = macros.name("TARGET_", &text::class(&first.class));
        let mut tests = vec![format!("defined({target})")];
        tests.retain(|_| position > 0);
        device_macros.insert(if position == 0 { 0 } else { device_macros.len() }, target);
        for search in device.iter().filter(|_| device.len() > 1) {
            let size = format!("defined({})", macros.name("TARGET_SIZE_", &search.size));
            let condition = [&tests[..], &[size]].concat().join(" && ");
            choices.extend(choice(tuning, search, condition, &mut recipes));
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
                build: recipes.build(device, &compromise.parameters),
            }),
            None => choice(tuning, first, tests.concat(), &mut recipes),
        });
    }
    out.write_all(render(tuning, &device_macros, &choices)?.as_bytes())?;
    let unfinished = won.iter().any(|search| search.winner().is_none());
    let remarks = [
        unfinished.then_some("the run has not named its winners, so these are the best so far"),
        (recipes.any_missing && tuning.backend != BackendKind::Command).then_some(
            "the journal does not say how the winner was compiled, so the header has only its \
             parameters. For a run of an earlier version, run the same command again to add \
             the other macros; its results are reused",
        ),
    ];
    Ok(remarks.into_iter().flatten().map(String::from).collect())
}

fn winner(search: &Search) -> Option<(&Parameters, f64)> {
    match &search.verdict {
        Some(_) => search.winner().map(|winner| (&winner.parameters, winner.objective)),
        None => search.best.as_ref().and_then(|best| Some((&best.parameters, best.objective?))),
    }
}

fn choice<'a>(
    tuning: &TuningSubject,
    search: &'a Search,
    condition: String,
    recipes: &mut Recipes,
) -> Option<Choice<'a>> {
    let (parameters, value) = winner(search)?;
    let score = text::score(tuning.objectives.first()?, value);
    let comment = format!("{}: {score}", text::search(&search.class, &search.size));
    Some(Choice { condition, comment, parameters, build: recipes.build(&[search], parameters) })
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
        header += &body(tuning, choice)?;
    }
    header += if choices.len() > 1 { "#endif\n\n#endif\n" } else { "\n#endif\n" };
    Ok(header)
}

fn body(tuning: &TuningSubject, choice: &Choice) -> Result<String, ExportError> {
    let Choice { build, parameters, .. } = choice;
    let mut body = comment(&choice.comment) + &comment(&text::assignments(parameters));
    if !build.options.is_empty() {
        body += &comment(&format!("Compile with: {}", text::command_line(&build.options)));
    }
    for instance in &build.instances {
        body += &comment(&format!("Call: {instance}"));
    }
    if !build.varying.is_empty() {
        body += &comment(&format!("Define these for your size: {}", build.varying.join(", ")));
    }
    for line in build.definitions(tuning.backend)? {
        let _ = writeln!(body, "{line}");
    }
    Ok(body)
}

fn comment(text: &str) -> String {
    format!("/* {} */\n", text::one_line(text, 20_000).replace("*/", "* /").replace("/*", "/ *"))
}

/// Makes macro names, so that different texts never get the same name.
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
