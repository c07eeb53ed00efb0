//! Builds an OpenCL program from source, and takes out its binary.

use std::cell::RefCell;

use opencl3::context::Context;
use opencl3::error_codes::{CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BUILD_OPTIONS};
use opencl3::program::Program;

use super::builder::Job;
use super::inject::macros;
use super::toolchain::Surroundings;
use super::{Artifact, BuildError};
use crate::backend::opencl;
use crate::spec::Digest;
use crate::task::Target;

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

fn build(context: &Context, job: &Job) -> Result<Artifact, BuildError> {
    let (source, options) = (source(job), options(job));
    if options.contains('\0') {
        return Err(BuildError::rejected("an option holds a NUL character", true));
    }
    let image = match unlinked(context, job, &source, &options) {
        Some(image) => image,
        None => executable(context, job, &source, &options)?,
    };
    Ok(Artifact { image, kernels: job.recipe.kernels.clone(), ..Artifact::default() })
}

fn source(job: &Job) -> String {
    let recipe = job.recipe;
    let main = job.sources.iter().find(|source| source.name == recipe.main);
    let text = main.map_or("", |main| main.text.trim_start_matches('\u{feff}'));
    // A driver's own cache may not look into headers, so the source changes whenever they do.
    let headers = Digest::of(&(job.sources, job.reach.digest));
    format!("// {headers}\n{}#line 1 \"{}\"\n{text}\n", macros(&recipe.defines), recipe.main)
}

/// OpenCL takes one line of options, and has no `-isystem`.
fn options(job: &Job) -> String {
    let include = |directory: &str| {
        let quote = if directory.contains(' ') { "\"" } else { "" };
        format!("-I {quote}{directory}{quote}")
    };
    let main = job.root.join(&job.recipe.main);
    let beside = include(&main.parent().unwrap_or(job.root).to_string_lossy());
    let given = job.recipe.options.iter().map(|option| {
        let directory = ["-I", "-isystem"].iter().find_map(|flag| option.strip_prefix(flag));
        directory.map_or_else(|| option.clone(), include)
    });
    format!("-cl-kernel-arg-info {beside} {}", given.collect::<Vec<_>>().join(" "))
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
