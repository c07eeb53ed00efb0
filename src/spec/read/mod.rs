//! Validates a document into a `Spec`.

mod arguments;
mod command;
mod defines;
mod fills;
mod geometry;
mod goals;
mod kernel;
pub(super) mod keys;
mod names;
mod options;
mod reader;
mod space;

use std::path::Path;

use super::error::{Checked, Flaw};
use super::model::Subject;
use super::text::TextFile;
use super::yaml::{self, Yaml};
use super::{BackendKind, Point, Role, SpaceSpec, Spec, SpecError, inputs};
use reader::Reader;

const LARGEST_SPEC_MIB: u64 = 4;

pub struct Loaded {
    pub spec: Spec,
    pub warnings: Vec<String>,
}

/// A file as a tree in our own keys, whatever its format.
pub(super) struct Document {
    pub file: TextFile,
    pub root: Yaml,
    pub warnings: Vec<Flaw>,
}

impl Document {
    pub fn open(path: &Path) -> Result<Self, SpecError> {
        let file = TextFile::read(path, LARGEST_SPEC_MIB)?;
        let root = yaml::parse(&file.text).map_err(|flaw| flaw.into_error(&file))?;
        Ok(Self { file, root, warnings: Vec::new() })
    }

    fn reader(&self) -> Result<Reader, SpecError> {
        let path = &self.file.path;
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        let directory = parent.unwrap_or(Path::new(".")).canonicalize();
        let directory = directory.map_err(|error| SpecError::of_file(path, error))?;
        if directory.to_str().is_none() {
            return Err(SpecError::of_file(path, "its directory's name is not UTF-8; rename it"));
        }
        keys::check_top_level(&self.root)
            .and_then(|()| Reader::new(&self.root, directory))
            .map_err(|flaw| flaw.into_error(&self.file))
    }
}

/// Reads a YAML or T1 spec, with its sources.
pub fn load(path: &Path) -> Result<Loaded, SpecError> {
    let document = Document::open(path)?;
    let mut reader = document.reader()?;
    let spec =
        read_spec(&mut reader, &document.root).map_err(|flaw| flaw.into_error(&document.file))?;
    let warnings = document.warnings.into_iter().chain(reader.warnings);
    Ok(Loaded { spec, warnings: warnings.map(|flaw| flaw.into_warning(&document.file)).collect() })
}

/// Reads only the space, at the first size. The files that the spec names need not exist.
pub fn load_space(path: &Path) -> Result<SpaceSpec, SpecError> {
    let document = Document::open(path)?;
    let (mut reader, root) = (document.reader()?, &document.root);
    let backend = root.get("kernel").and_then(|kernel| kernel::backend(kernel).ok());
    let backend = backend.unwrap_or(BackendKind::Command);
    reader.offer_sm_count(backend);
    let stages = root.get("pipeline").map_or(std::slice::from_ref(root), Yaml::items);
    let geometries =
        stages.iter().filter_map(|stage| geometry::read(&mut reader, stage, root).ok()?);
    let geometries: Vec<_> = geometries.collect();
    space::at_size(&mut reader, root, backend, &geometries, 0)
        .map_err(|flaw| flaw.into_error(&document.file))
}

fn read_spec(reader: &mut Reader, root: &Yaml) -> Checked<Spec> {
    let backend = match (root.get("kernel"), root.get("command")) {
        (Some(kernel), _) => kernel::backend(kernel)?,
        (None, Some(_)) => BackendKind::Command,
        (None, None) => {
            return Err(root.flaw("the spec has neither a `kernel` nor a `command`").help(
                "add `kernel: {name: FUNCTION, file: SOURCE}` or `command: [PROGRAM, ARGUMENT...]`",
            ));
        }
    };
    reader.offer_sm_count(backend);
    let (name, subject, sources) = match backend {
        BackendKind::Command => command::read(reader, root)
            .map(|(name, command)| (name, Subject::Command(command), Vec::new()))?,
        _ => kernel::read(reader, root, backend)
            .map(|(name, kernel, sources)| (name, Subject::Kernel(Box::new(kernel)), sources))?,
    };
    for input in root.items_of("inputs") {
        reader.watch_all(input)?;
    }
    let geometries: Vec<_> = match &subject {
        Subject::Kernel(kernel) => {
            kernel.candidate.stages.iter().filter_map(|stage| stage.geometry.clone()).collect()
        }
        Subject::Command(_) => Vec::new(),
    };
    let goals = goals::read(reader, root, backend)?;
    let spaces = (0..reader.names.sizes.len())
        .map(|size| space::at_size(reader, root, backend, &geometries, size));
    let mut spec = Spec {
        spaces: spaces.collect::<Checked<_>>()?,
        default: space::default_config(reader, root)?,
        has_default: root.get("default").is_some(),
        name,
        directory: reader.directory.clone(),
        backend,
        parameters: reader.names.parameters.clone(),
        sources,
        data_files: reader.data_files.clone(),
        objectives: goals.objectives,
        strategy: goals.strategy,
        measuring: goals.measuring,
        subject,
        sizes: reader.names.sizes.clone(),
        metrics: goals.metrics,
        layout: reader.layout,
        uses_sm_count: reader.used.contains(&reader.layout.sm_count()),
        inputs: Default::default(),
    };
    spec.inputs = inputs::digests(&spec, &reader.names.derived, &reader.watched);
    note_problem_sizes(&mut spec);
    warn_of_unused_parameters(reader, root, &spec);
    Ok(spec)
}

fn note_problem_sizes(spec: &mut Spec) {
    let stage = spec.kernel().and_then(|kernel| kernel.candidate.stages.first());
    let Some(geometry) = stage.and_then(|stage| stage.geometry.clone()) else { return };
    for size in 0..spec.sizes.len() {
        let point = Point { config: &spec.default, size, sm_count: None };
        let Ok(bindings) = super::bindings::Bindings::new(spec, point) else { continue };
        let axes =
            geometry.problem_size().iter().map(|axis| bindings.count("", axis, 0..=u64::MAX));
        spec.sizes[size].problem_size = axes.collect::<Result<_, _>>().unwrap_or_default();
    }
}

fn warn_of_unused_parameters(reader: &mut Reader, root: &Yaml, spec: &Spec) {
    let point = Point { config: &spec.default, size: 0, sm_count: Some(1) };
    let defines =
        spec.recipe(point, Role::Candidate).map(|recipe| recipe.defines).unwrap_or_default();
    let sources = || spec.sources.iter().map(|source| source.text.as_str());
    // Token pasting can make any name, and a macro from an option can use one.
    let may_see = |name: &str| {
        let options = root.get("kernel").map_or(&[][..], |kernel| kernel.items_of("options"));
        let mut texts = sources().chain(options.iter().filter_map(Yaml::as_text));
        defines.iter().any(|(define, _)| define == name)
            && texts.any(|text| super::text::has_word(text, name) || text.contains("##"))
    };
    for (slot, parameter) in spec.parameters.iter().enumerate() {
        let name = &parameter.name;
        if parameter.values.len() == 1 || reader.used.contains(&slot) || may_see(name) {
            continue;
        }
        let Some(entry) = root.get("parameters").and_then(|parameters| parameters.entry(name))
        else {
            continue;
        };
        let flaw = match spec.backend {
            BackendKind::Command => {
                entry.flaw(format!("nothing names the parameter `{name}`")).help(format!(
                    "pass it as \"{{{name}}}\", unless the program reads $KTUNE_PARAM_{name}"
                ))
            }
            _ => {
                let flaw = entry
                    .flaw(format!("neither the kernel nor its launch uses the parameter `{name}`"));
                let words = sources().flat_map(super::text::split_words);
                let others = words.filter(|word| {
                    !reader.scope.is_bound(word) && word.len().abs_diff(name.len()) < 3
                });
                match crate::expr::nearest(name, others) {
                    Some(near) if near != name => flaw.help(format!("the source has `{near}`")),
                    _ => flaw,
                }
            }
        };
        reader.warnings.push(flaw);
    }
}
