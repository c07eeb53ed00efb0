//! Builds an OpenCL program from source, and takes out its binary.

use std::cell::RefCell;
use std::io;
use std::os::unix::fs::symlink;

use opencl3::context::Context;
use opencl3::error_codes::{
    CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BUILD_OPTIONS, CL_OUT_OF_HOST_MEMORY,
};
use opencl3::program::Program;

use super::builder::Job;
use super::inject::macros;
use super::toolchain::Surroundings;
use super::{Artifact, BuildError};
use crate::backend::opencl;
use crate::spec::Digest;
use crate::task::Target;

/// Set for the compilers where a GPU admits one process at a time, which must be the worker.
pub const BUILD_IN_WORKER: &str = "KTUNE_OPENCL_BUILD_IN_WORKER";
/// Starts an image that holds a source and its options in place of a binary.
const SOURCE_MARK: &[u8] = b"ktunesrc";

thread_local! {
    /// Making a context takes longer than many a compilation.
    static CONTEXT: RefCell<Option<(Target, Context)>> = const { RefCell::new(None) };
}

/// The target names the driver, and with it the compiler.
pub fn surroundings() -> Surroundings {
    let flags = ["POCL_EXTRA_BUILD_FLAGS", "AMD_OCL_BUILD_OPTIONS", "AMD_OCL_BUILD_OPTIONS_APPEND"];
    let flags = flags.map(|name| std::env::var(name).unwrap_or_default());
    let implied_options: Vec<_> =
        flags.iter().flat_map(|flags| flags.split_whitespace().map(str::to_owned)).collect();
    let identity = Digest::of(&implied_options);
    Surroundings { identity, include_dirs: Vec::new(), implied_options }
}

pub fn is_left_to_worker() -> bool {
    std::env::var_os(BUILD_IN_WORKER).is_some()
}

/// Opens no device. The worker builds this in the sources' directory.
pub fn for_worker(job: &Job) -> Result<Artifact, BuildError> {
    let (source, options) = prepare(job)?;
    let image = [SOURCE_MARK, options.as_bytes(), b"\0", source.as_bytes()].concat();
    Ok(Artifact { image, kernels: job.recipe.kernels.clone(), ..Artifact::default() })
}

/// What `for_worker` put in this image; none for a binary.
pub fn source_and_options(image: &[u8]) -> Option<(&str, &str)> {
    let (options, source) =
        str::from_utf8(image.strip_prefix(SOURCE_MARK)?).ok()?.split_once('\0')?;
    Some((source, options))
}

pub fn compile(job: &Job) -> Result<Artifact, BuildError> {
    CONTEXT.with_borrow_mut(|kept| {
        let context = match kept.take().filter(|(target, _)| target == job.target) {
            Some((_, context)) => context,
            None => open_context(job.target).map_err(BuildError::Unable)?,
        };
        let outcome = build(&context, job);
        *kept = Some((job.target.clone(), context));
        outcome
    })
}

fn open_context(target: &Target) -> Result<Context, String> {
    let device = opencl::find_device(&format!("device {:?}", target.0), |devices| {
        devices.iter().find(|device| device.target == *target)
    })?;
    Context::from_device(&device).map_err(|error| format!("cannot open {}: {error}", target.0))
}

fn prepare(job: &Job) -> Result<(String, String), BuildError> {
    let (options, directives) = options(job).map_err(BuildError::of_scratch)?;
    if options.contains('\0') {
        return Err(BuildError::rejected("an option holds a NUL character", true));
    }
    Ok((source(job, &directives), options))
}

fn build(context: &Context, job: &Job) -> Result<Artifact, BuildError> {
    let (source, options) = prepare(job)?;
    let image = match unlinked(context, job, &source, &options) {
        Some(image) => image,
        None => executable(context, job, &source, &options)?,
    };
    Ok(Artifact { image, kernels: job.recipe.kernels.clone(), ..Artifact::default() })
}

fn source(job: &Job, directives: &str) -> String {
    let recipe = job.recipe;
    let main = job.sources.iter().find(|source| source.name == recipe.main);
    let text = main.map_or("", |main| main.text.trim_start_matches('\u{feff}'));
    // A driver's own cache may not look into headers, so the source changes whenever they do.
    let headers = Digest::of(&(job.sources, job.reach.digest));
    let defines = macros(&recipe.defines);
    format!("// {headers}\n{defines}{directives}#line 1 \"{}\"\n{text}\n", recipe.main)
}

/// OpenCL takes one line of options, which each driver splits in its own way, and has no
/// `-isystem` or `-include`. Gives that line, and the directives that stand for the other options.
fn options(job: &Job) -> io::Result<(String, String)> {
    let main = job.root.join(&job.recipe.main);
    let beside = plain_name(job, &main.parent().unwrap_or(job.root).to_string_lossy())?;
    let (mut line, mut macros, mut includes) =
        (format!("-cl-kernel-arg-info -I {beside}"), Vec::new(), String::new());
    let mut options = job.recipe.options.iter().map(String::as_str);
    while let Some(option) = options.next() {
        let flags = ["-I", "-isystem", "-include", "-D", "-U"];
        let pair =
            flags.into_iter().find_map(|flag| Some((flag, option.strip_prefix(flag)?.trim())));
        let pair = match pair {
            Some((flag, "")) => Some(flag).zip(options.next()),
            pair => pair,
        };
        match pair {
            Some((flag @ ("-D" | "-U"), text)) => macros.push((flag, text)),
            Some(("-include", name)) => includes += &format!("#include \"{name}\"\n"),
            Some((_, directory)) => line += &format!(" -I {}", plain_name(job, directory)?),
            None => line += &format!(" {option}"),
        }
    }
    if !includes.is_empty() {
        line += &format!(" -I {}", plain_name(job, &job.root.to_string_lossy())?);
    }
    // They stay options if they can, since the driver's own headers may read them.
    if macros.iter().all(|(_, text)| is_plain(text)) {
        line.extend(macros.drain(..).map(|(flag, text)| format!(" {flag}{text}")));
    }
    let directives = macros.into_iter().map(|(flag, text)| match text.split_once('=') {
        _ if flag == "-U" => format!("#undef {text}\n"),
        Some((name, value)) => format!("#define {name} {value}\n"),
        None => format!("#define {text} 1\n"),
    });
    Ok((line, directives.chain([includes]).collect()))
}

fn is_plain(text: &str) -> bool {
    !text.contains(|c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '\\'))
}

/// The directory's name, or that of a link to it which needs no quotes.
fn plain_name(job: &Job, directory: &str) -> io::Result<String> {
    if is_plain(directory) {
        return Ok(directory.to_owned());
    }
    let link = job.root.join(format!(".include-{}", Digest::of(directory)));
    match symlink(directory, &link) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(link.to_string_lossy().into()),
    }
}

/// To give out an executable, PoCL generates code for every kernel and any size of work-group. It
/// then never runs that, and generates more at the first launch. An object spares it the first half.
/// None for other drivers, and on any failure, which `executable` explains.
fn unlinked(context: &Context, job: &Job, source: &str, options: &str) -> Option<Vec<u8>> {
    // Such options may bear on linking too.
    let has_language_options = job.recipe.options.iter().any(|option| option.starts_with("-cl-"));
    if !job.target.0.starts_with("Portable Computing Language") || has_language_options {
        return None;
    }
    let mut program = Program::create_from_source(context, source).ok()?;
    program.compile(context.devices(), options, &[], &[]).ok()?;
    let image = program.get_binaries().ok()?.into_iter().next()?;
    opencl::load(context, &image, &job.recipe.kernels).is_ok().then_some(image)
}

fn executable(
    context: &Context,
    job: &Job,
    source: &str,
    options: &str,
) -> Result<Vec<u8>, BuildError> {
    let recipe = job.recipe;
    let broken = |error| {
        BuildError::Unable(format!("the OpenCL compiler of {} failed: {error}", job.target.0))
    };
    let mut program = Program::create_from_source(context, source).map_err(broken)?;
    match program.build(context.devices(), options) {
        Ok(()) => {}
        Err(error) if [CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BUILD_OPTIONS].contains(&error.0) => {
            let log = program.get_build_log(context.default_device()).unwrap_or_default();
            // Drivers do not say whether the source or the machine was at fault.
            return Err(BuildError::rejected(&format!("{}\n{error}", log.trim()), false));
        }
        Err(error) if error.0 == CL_OUT_OF_HOST_MEMORY => {
            return Err(BuildError::out_of_memory(&error.to_string()));
        }
        Err(error) => return Err(broken(error)),
    }
    let names = program.get_kernel_names().unwrap_or_default();
    if let Some(missing) =
        recipe.kernels.iter().find(|kernel| !names.split(';').any(|name| name == *kernel))
    {
        let names = names.replace(';', ", ");
        return Err(BuildError::rejected(
            &format!("{} has no kernel {missing}; it has: {names}", recipe.main),
            true,
        ));
    }
    let image = program.get_binaries().map_err(broken)?.into_iter().next().unwrap_or_default();
    if image.is_empty() {
        return Err(BuildError::Unable(format!("{} does not give out its binaries", job.target.0)));
    }
    Ok(image)
}
