//! Reads a kernel spec: the kernel or pipeline, its sources and its reference.

use std::path::Path;

use super::reader::Reader;
use super::{arguments, defines, geometry, keys, options};
use crate::spec::argument::{ArgumentSpec, Check, Place};
use crate::spec::error::Checked;
use crate::spec::kernel::{KernelSpec, Program, Stage};
use crate::spec::sources::{Sources, name_within};
use crate::spec::template::Template;
use crate::spec::text::has_word;
use crate::spec::yaml::Yaml;
use crate::spec::{BackendKind, SourceFile, Tolerance};

const LANGUAGES: &[(&str, BackendKind)] = &[
    ("cuda", BackendKind::Cuda),
    ("opencl", BackendKind::OpenCl),
    ("c", BackendKind::C),
    ("cpp", BackendKind::Cpp),
    ("c++", BackendKind::Cpp),
    ("nvcc", BackendKind::NvccHost),
];
/// Kernel Tuner's.
const DEFAULT_TOLERANCE: Tolerance = Tolerance { atol: 1e-6, rtol: 1e-5 };
const MOST_STAGES: usize = 64;

pub fn backend(kernel: &Yaml) -> Checked<BackendKind> {
    kernel.entries().map_err(|flaw| flaw.help("write `kernel: {name: FUNCTION, file: SOURCE}`"))?;
    kernel.allow_keys(keys::KERNEL)?;
    if let Some(language) = kernel.get("language") {
        return language.choice("language", LANGUAGES);
    }
    let file = kernel.required("file")?;
    BackendKind::of_file(Path::new(file.text()?.trim())).ok_or_else(|| {
        file.flaw("the file's name does not tell its language")
            .help("end it in .cu, .cl, .c or .cpp, or add `language: cuda`, `opencl`, `c` or `cpp`")
    })
}

pub fn read(
    reader: &mut Reader,
    root: &Yaml,
    backend: BackendKind,
) -> Checked<(String, KernelSpec, Vec<SourceFile>)> {
    let kernel = root.required("kernel")?;
    let on_device = matches!(backend, BackendKind::Cuda | BackendKind::OpenCl);
    if on_device {
        keys::refuse(kernel, &["returns_time"], "is for host kernels")?;
    }
    let absent = Yaml::scalar("", &root.span);
    let verify = root.get("verify").unwrap_or(&absent);
    if root.get("verify").is_some() {
        verify.entries().map_err(|flaw| flaw.help("write `verify: {reference: FUNCTION}`"))?;
        verify.allow_keys(&[keys::VERIFY, keys::GEOMETRY].concat())?;
    }
    let (arguments, generators) =
        arguments::read(reader, root, backend, verify.get("reference").is_some())?;
    let stages = Stages { root, arguments: &arguments, backend, on_device };
    let candidate = stages.of_candidate(reader, kernel)?;
    let reference = stages.of_reference(reader, verify, &candidate)?;
    check_verification(reader, root, verify, &arguments)?;

    let files = read_files(reader, kernel, verify)?;
    let single = candidate.first().filter(|_| root.get("pipeline").is_none());
    let defines = defines::read(
        reader,
        root,
        single.and_then(|stage| stage.geometry.as_ref()),
        &files.sources,
    )?;
    let symbols = |main: &str| {
        let text = files
            .sources
            .iter()
            .find(|source| source.name == main)
            .map_or("", |source| &source.text);
        let names = arguments.iter().filter_map(|argument| match &argument.buffer()?.place {
            Place::Symbol(name) => Some(name.clone()),
            _ => None,
        });
        names
            .filter(|name| {
                main == files.main || has_word(text, name.rsplit("::").next().unwrap_or(name))
            })
            .collect()
    };
    let returns_time = kernel.optional("returns_time", Yaml::flag)?.unwrap_or(false);
    let name = match kernel.get("name") {
        Some(name) => name.text()?.trim().to_owned(),
        None => Path::new(&files.main).file_stem().unwrap_or_default().to_string_lossy().into(),
    };
    let spec = KernelSpec {
        candidate: Program {
            symbols: symbols(&files.main),
            main: files.main.clone(),
            stages: candidate,
            returns_time,
        },
        reference: reference.map(|stages| Program {
            symbols: symbols(&files.reference),
            main: files.reference.clone(),
            stages,
            returns_time: false,
        }),
        options: files.options,
        defines,
        tolerance: tolerance(verify)?,
        sm_percentage: sm_percentage(reader, root, backend)?,
        arguments,
        generators,
    };
    Ok((name, spec, files.sources))
}

struct Files {
    sources: Vec<SourceFile>,
    main: String,
    reference: String,
    options: Vec<Template>,
}

fn read_files(reader: &mut Reader, kernel: &Yaml, verify: &Yaml) -> Checked<Files> {
    let mut sources = Sources::default();
    let file = kernel.required("file")?;
    let mut add =
        |node: &Yaml| sources.add(&reader.existing(node)?).map_err(|cause| node.flaw(cause));
    let main = add(file)?;
    let reference = verify.optional("file", add)?.unwrap_or_else(|| main.clone());
    for node in kernel.items_of("headers") {
        for path in reader.files_under(node)? {
            sources.add(&path).map_err(|cause| node.flaw(cause))?;
        }
    }
    let values = reader.names.parameters.iter().flat_map(|parameter| &parameter.values);
    let mut macro_values: Vec<_> =
        values.filter_map(|value| Some(value.as_str()?.to_owned())).collect();
    let options =
        options::read(reader, kernel.items_of("options"), &mut sources, &mut macro_values)?;
    sources.follow_includes(&macro_values).map_err(|cause| file.flaw(cause))?;
    if sources.has_computed_include && kernel.get("headers").is_none() {
        let flaw =
            file.flaw("an #include takes its name from a macro, so its header may be missed");
        reader
            .warnings
            .push(flaw.help("list the files that it can name under `kernel: {headers: [...]}`"));
    }
    let root = sources.common_root();
    Ok(Files {
        main: name_within(&root, &main).unwrap_or_default(),
        reference: name_within(&root, &reference).unwrap_or_default(),
        options: options::finish(options, &sources),
        sources: sources.into_files(),
    })
}

struct Stages<'a> {
    root: &'a Yaml,
    arguments: &'a [ArgumentSpec],
    backend: BackendKind,
    on_device: bool,
}

impl Stages<'_> {
    fn of_candidate(&self, reader: &mut Reader, kernel: &Yaml) -> Checked<Vec<Stage>> {
        let root = self.root;
        let stage = |reader: &mut Reader, name: &Yaml, map: &Yaml, passed| {
            let geometry = geometry::read(reader, map, root)?;
            if geometry.is_none() && self.on_device {
                return Err(name
                    .flaw("the kernel has no launch geometry")
                    .help("add `problem_size: [X, Y]`, or `grid` and `block`"));
            }
            Ok(Stage { name: kernel_name(reader, name)?, geometry, passed })
        };
        let Some(pipeline) = root.get("pipeline") else {
            if self.on_device {
                geometry::warn_of_surprises(reader, root)?;
            }
            return Ok(vec![stage(reader, kernel.required("name")?, root, self.passed(None)?)?]);
        };
        let stages = stage_maps(pipeline)?.iter().map(|map| {
            stage(reader, map.get("name").unwrap_or(map), map, self.passed(map.get("arguments"))?)
        });
        stages.collect()
    }

    fn of_reference(
        &self,
        reader: &mut Reader,
        verify: &Yaml,
        candidate: &[Stage],
    ) -> Checked<Option<Vec<Stage>>> {
        let Some(reference) = verify.get("reference") else {
            let useless = [&["file", "arguments"][..], keys::GEOMETRY].concat();
            return keys::refuse(verify, &useless, "needs a `reference` beside it").map(|()| None);
        };
        let stages = stage_maps(reference)?.iter().map(|stage| {
            let map = if stage.is_map() { stage } else { verify };
            let name = kernel_name(reader, stage.get("name").unwrap_or(stage))?;
            let states_launch = ["file", "arguments"]
                .iter()
                .chain(keys::GEOMETRY)
                .any(|key| map.get(key).is_some());
            // The kernel as its own reference, at one configuration, is launched as itself.
            if let Some(same) = candidate.iter().find(|known| known.name == name && !states_launch)
            {
                return Ok(same.clone());
            }
            let like = candidate.last().and_then(|stage| stage.geometry.as_ref());
            let geometry =
                like.map(|like| geometry::of_reference(reader, map, like)).transpose()?;
            Ok(Stage { name, geometry, passed: self.passed(map.get("arguments"))? })
        });
        stages.collect::<Checked<_>>().map(Some)
    }

    fn passed(&self, list: Option<&Yaml>) -> Checked<Vec<usize>> {
        let is_passed = |argument: &ArgumentSpec| {
            self.backend != BackendKind::Cuda
                || !argument.buffer().is_some_and(|buffer| matches!(buffer.place, Place::Symbol(_)))
        };
        let Some(list) = list else {
            return Ok((0..self.arguments.len())
                .filter(|&at| is_passed(&self.arguments[at]))
                .collect());
        };
        let positions = list.items().iter().map(|item| {
            let name = item.text()?;
            let names = || self.arguments.iter().map(|argument| argument.name.as_str());
            match names().position(|known| known == name) {
                Some(at) if is_passed(&self.arguments[at]) => Ok(at),
                Some(_) => {
                    Err(item.flaw(format!("`{name}` is in constant memory, so it is not passed")))
                }
                None => Err(item
                    .flaw(format!("`{name}` is not among the `arguments`"))
                    .suggest(name, names())),
            }
        });
        positions.collect()
    }
}

/// Each stage is a kernel's name, or a mapping with one.
fn stage_maps(list: &Yaml) -> Checked<&[Yaml]> {
    if !(1..=MOST_STAGES).contains(&list.items().len()) {
        return Err(list.flaw(format!("expected from 1 to {MOST_STAGES} kernels")));
    }
    for stage in list.items().iter().filter(|stage| stage.is_map()) {
        stage.allow_keys(&[keys::STAGE, keys::GEOMETRY].concat())?;
        stage.required("name")?;
    }
    Ok(list.items())
}

fn kernel_name(reader: &mut Reader, node: &Yaml) -> Checked<Template> {
    let text = node.text()?.trim();
    if text.matches('<').count() > text.matches('>').count() {
        return Err(node
            .flaw("the `<` is never closed")
            .help("inside `{...}`, put a name that has commas in quotes"));
    }
    if text.is_empty() || text.contains(['\n', ';', '{', '#']) {
        return Err(node.is_not("a function's name"));
    }
    // A function may share its name with a constant, but one named as a parameter is chosen by it.
    let (function, template_arguments) = text.split_at(text.find('<').unwrap_or(text.len()));
    let is_chosen =
        reader.names.parameters.iter().any(|parameter| has_word(function, &parameter.name));
    let mut name =
        if is_chosen { reader.substituted(node, function)? } else { Template::text(function) };
    for piece in reader.substituted(node, template_arguments)?.0 {
        name.push(piece);
    }
    Ok(name)
}

fn check_verification(
    reader: &mut Reader,
    root: &Yaml,
    verify: &Yaml,
    arguments: &[ArgumentSpec],
) -> Checked<()> {
    let checks = || arguments.iter().filter_map(|argument| Some(&argument.buffer()?.check));
    if let Some(reference) = verify.get("reference")
        && !checks().any(|check| matches!(check, Check::Reference))
    {
        return Err(reference
            .flaw("no argument is compared with the reference")
            .help("add `output: true` to each buffer that the kernel writes"));
    }
    let is_output =
        |argument: &&Yaml| argument.get("output").is_some_and(|flag| flag.flag().unwrap_or(false));
    let unchecked = root
        .items_of("arguments")
        .iter()
        .filter(is_output)
        .find(|argument| argument.get("expected").is_none());
    if let Some(output) = unchecked.filter(|_| verify.get("reference").is_none()) {
        let flaw = output.flaw("this output is not verified, so a wrong configuration can win");
        reader.warnings.push(flaw.help("add `verify: {reference: FUNCTION}`, or `expected: FILE`"));
    }
    Ok(())
}

fn tolerance(verify: &Yaml) -> Checked<Tolerance> {
    let bound = |node: &Yaml| {
        Some(node.number()?).filter(|bound| *bound >= 0.0).ok_or_else(|| node.is_not("0 or more"))
    };
    Ok(Tolerance {
        atol: verify.optional("atol", bound)?.unwrap_or(DEFAULT_TOLERANCE.atol),
        rtol: verify.optional("rtol", bound)?.unwrap_or(DEFAULT_TOLERANCE.rtol),
    })
}

fn sm_percentage(reader: &mut Reader, root: &Yaml, backend: BackendKind) -> Checked<Option<usize>> {
    const NAME: &str = "cuda_sm_percentage";
    let parameters = &reader.names.parameters;
    let Some(slot) = parameters.iter().position(|parameter| parameter.name == NAME) else {
        return Ok(None);
    };
    let node = root.required("parameters")?.required(NAME)?;
    if backend != BackendKind::Cuda {
        return Err(
            node.flaw(format!("`{NAME}` needs green contexts, which only CUDA kernels have"))
        );
    }
    if !parameters[slot].values.iter().all(|value| matches!(value.as_int(), Some(1..=100))) {
        return Err(node.flaw(format!("each `{NAME}` must be a whole number from 1 to 100")));
    }
    reader.used.insert(slot);
    Ok(Some(slot))
}
