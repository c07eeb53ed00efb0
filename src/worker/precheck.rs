//! Compiles single configurations before a run, to check a spec and to choose its compiler.
//!
//! Each compilation has a child process of its own, because a compiler may crash or hang.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use crate::backend::build::{BuildError, Builder, write_sources};
use crate::backend::request::BuildRequest;
use crate::backend::{self, NEEDS_NVCC};
use crate::process::{self, deadline};
use crate::spec::{BackendKind, Point, Role, Spec};
use crate::task::Payload;

/// The value of `sm_count` while the GPU is not known: that of an H100.
pub const SM_COUNT: u32 = 132;

/// A compile cache's directory, and its limit in bytes.
pub type Cache = Option<(PathBuf, u64)>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Depth {
    /// Only errors in the source are found. That is quicker, but large headers still take seconds,
    /// so the outcome is cached for later runs.
    FrontEnd(Cache),
    Binary,
}

/// The child process. It prints the outcome as a line of JSON.
pub fn serve(directory: &Path) -> io::Result<()> {
    let _ = set_pdeathsig(Signal::SIGKILL);
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    let payload = Payload(hex::decode(input).map_err(io::Error::other)?);
    let (spec, request, depth): (Spec, BuildRequest, Depth) = payload.decode()?;
    let sources = directory.join("sources");
    write_sources(&spec, &sources)?;
    let outcome = Builder::for_spec(&spec, &sources, directory).and_then(|mut builder| {
        if let Depth::FrontEnd(cache) = depth {
            builder.stop_after_front_end();
            cache.iter().for_each(|(directory, bytes)| builder.use_cache(directory, *bytes));
        }
        builder.enter_sources()?;
        builder.build(&request.recipe, &request.target).map(drop)
    });
    println!("\n{}", serde_json::to_string(&outcome)?);
    Ok(())
}

/// A compiler that crashes or passes the limit is `Unable`.
pub fn compile(
    spec: &Spec,
    request: &BuildRequest,
    depth: Depth,
    limit: Duration,
) -> Result<(), BuildError> {
    let directory = tempfile::tempdir().map_err(BuildError::of_scratch)?;
    let input = hex::encode(&Payload::encode(&(spec, request, depth)).0);
    let mut command = process::internal("precheck");
    command.arg(directory.path());
    let answer = deadline::run(&mut command, &input, limit)
        .map_err(|error| BuildError::Unable(format!("the compiler failed: {error}")))?;
    let outcome = answer.stdout.lines().next_back().and_then(|it| serde_json::from_str(it).ok());
    let crashed = || BuildError::Unable(format!("the compiler crashed: {}", answer.text()));
    outcome.unwrap_or_else(|| Err(crashed()))
}

/// Chooses nvcc for a CUDA kernel that names no compiler, if NVRTC cannot compile it and nvcc can.
/// Returns a sentence that says why. The choice holds for every configuration on every node, so
/// that times can be compared.
pub fn choose_compiler(spec: &mut Spec, cache: &Cache, limit: Duration) -> Option<String> {
    if spec.backend != BackendKind::Cuda || spec.compiler.is_some() {
        return None;
    }
    let mut with_nvcc = spec.clone();
    with_nvcc.compiler = Some("nvcc".into());
    backend::compiler_for(&with_nvcc).ok()?;
    let requests = samples(spec);
    let compile =
        |spec, request: &_| compile(spec, request, Depth::FrontEnd(cache.clone()), limit / 2);
    // Loading NVRTC here takes about as long as the children do.
    let (has_nvrtc, outcomes) = thread::scope(|scope| {
        let outcomes = scope.spawn(|| process::in_parallel(&requests, |it| Ok(compile(spec, it))));
        (backend::compiler_for(spec).is_ok(), outcomes.join())
    });
    let reason = if !has_nvrtc {
        "NVRTC was not found".into()
    } else {
        requests.iter().zip(outcomes.ok()?.ok()?).find_map(|(request, outcome)| {
            let Err(BuildError::Rejected { log, .. }) = outcome else { return None };
            // With host code, nvcc's errors are the ones to show.
            let is_certain = log.contains(NEEDS_NVCC);
            let error = log.lines().find(|line| line.contains("error")).unwrap_or_default();
            (is_certain || compile(&with_nvcc, request).is_ok())
                .then(|| format!("NVRTC cannot compile {} ({})", request.recipe.main, error.trim()))
        })?
    };
    *spec = with_nvcc;
    Some(format!("{reason}, so nvcc compiles every configuration."))
}

/// The builds of the default configuration, of the last values, and of the reference. A source may
/// include a library under `#if`, so one configuration is not enough.
fn samples(spec: &Spec) -> Vec<BuildRequest> {
    let usual = spec.reference_config(0).unwrap_or_else(|| spec.default_config());
    let last = spec.parameters.iter().map(|it| it.values.len().saturating_sub(1) as u32);
    let last = spec.first_valid_from(0, &last.collect()).unwrap_or_else(|| usual.clone());
    let builds = [(&usual, Role::Candidate), (&last, Role::Candidate), (&usual, Role::Reference)];
    let mut requests = Vec::from_iter(builds.into_iter().filter_map(|(config, role)| {
        let recipe = spec.recipe(Point { config, size: 0, sm_count: Some(SM_COUNT) }, role).ok()?;
        let target = backend::of(spec.backend).likely_target(&recipe.options)?;
        Some(BuildRequest { recipe, target })
    }));
    requests.dedup_by(|one, other| one.recipe == other.recipe);
    requests
}
