//! Compiles configurations for `check`, until one compiles.

use std::path::Path;
use std::time::{Duration, Instant};

use indexmap::IndexSet;
use rand::SeedableRng;

use super::Findings;
use crate::backend::build::{self, BuildError};
use crate::backend::{self, request::BuildRequest};
use crate::space::Space;
use crate::spec::{self, BackendKind, Point, Role, Spec};
use crate::task::Config;
use crate::worker::precheck::{self, Depth, SM_COUNT};

/// A space may hold configurations that do not compile, so several are tried.
const MOST_TRIED: usize = 16;
/// No further configuration is tried after this time.
const PATIENCE: Duration = Duration::from_secs(20);

struct Failure {
    config: Config,
    log: String,
    /// It would occur on any machine, and for any GPU that the user may mean.
    is_certain: bool,
}

pub fn check(
    path: &Path,
    spec: &mut Spec,
    space: &Space,
    arch: Option<&str>,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    let backend = backend::of(spec.backend);
    let stated = arch.map(|arch| backend.offline_target(Some(arch)).map_err(anyhow::Error::msg));
    let likely = || backend.likely_target(&spec.fixed_build().1);
    let Some(target) = stated.transpose()?.or_else(likely) else {
        if spec.backend == BackendKind::OpenCl {
            let why = "OpenCL compiles only on a device; `ktune-slurm once` tries it there";
            findings.lines.push(format!("The kernel was not compiled: {why}."));
        }
        return Ok(());
    };
    let limit = spec.measuring.compile_timeout;
    findings.lines.extend(precheck::choose_compiler(spec, &None, limit));
    let spec = &*spec;
    let tests_gpu = spec.sources.iter().any(|source| source.text.contains("_ARCH"));
    let roles = [(Role::Candidate, "kernel"), (Role::Reference, "reference")];
    for (role, what) in roles.into_iter().take(1 + usize::from(spec.has_reference())) {
        let (began, mut failures) = (Instant::now(), Vec::new());
        for config in configs(spec, space).into_iter().take_while(|_| began.elapsed() < PATIENCE) {
            let point = Point { config: &config, size: 0, sm_count: Some(SM_COUNT) };
            let Ok(recipe) = spec.recipe(point, role) else { continue };
            let request = BuildRequest { recipe, target: target.clone() };
            match precheck::compile(spec, &request, Depth::Binary, limit) {
                Ok(()) => {
                    failures.clear();
                    if role == Role::Candidate {
                        findings.compiled = true;
                        findings.lines.push(success(spec, &config));
                    }
                    break;
                }
                Err(BuildError::Rejected { log, lasting }) => {
                    let needs_gpu = tests_gpu || log.contains("ptxas") || log.contains("sm_");
                    let needs_nvcc = spec.compiler.is_none() && log.contains(backend::NEEDS_NVCC);
                    let is_certain = lasting && !needs_nvcc && (arch.is_some() || !needs_gpu);
                    failures.push(Failure { config, log, is_certain });
                    if needs_nvcc {
                        break;
                    }
                }
                Err(BuildError::Unable(why)) => {
                    let why = why.split(". ").next().unwrap_or_default();
                    findings.lines.push(format!("The {what} was not compiled: {why}."));
                    return Ok(());
                }
            }
        }
        let Some(first) = failures.first() else { continue };
        let cause = format!(
            "the {what} compiles for none of {} configurations tried, such as {}",
            failures.len(),
            first.config.describe(&spec.parameters)
        );
        if failures.iter().all(|failure| failure.is_certain) {
            let key = if role == Role::Candidate { "kernel" } else { "verify" };
            anyhow::bail!("{}\n\n{}", spec::error_at(path, key, &cause), first.log);
        }
        let doubt = "this machine or the choice of --arch may be the cause";
        findings.warnings.push(format!("{}: {cause}; {doubt}:\n{}", path.display(), first.log));
        break;
    }
    Ok(())
}

/// The default configuration if it is valid, and then random ones.
fn configs(spec: &Spec, space: &Space) -> Vec<Config> {
    let mut random = rand_pcg::Pcg64::seed_from_u64(0);
    let drawn = (0..20 * MOST_TRIED).map(|_| space.sample(&mut random));
    let distinct: IndexSet<_> = spec.reference_config(0).into_iter().chain(drawn).collect();
    distinct.into_iter().take(MOST_TRIED).collect()
}

fn success(spec: &Spec, config: &Config) -> String {
    let versions = build::toolchain(spec).unwrap_or_default();
    let names = versions.iter().map(|(name, version)| format!(" ({name}: {version})"));
    format!("{} compiles{}.", config.describe(&spec.parameters), names.collect::<String>())
}
