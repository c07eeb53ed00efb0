//! Compiles CUDA kernels to cubins, with no GPU and no driver.
//!
//! `locate` says where NVRTC may be, `installed` chooses one, and `library` loads and calls it.
//! `options`, `architecture` and `standard_headers` let it compile what was written for nvcc.
//! `access` reads the PTX.

mod access;
mod architecture;
mod installed;
mod library;
mod locate;
mod options;
mod standard_headers;

use std::io;
use std::path::{Path, PathBuf};

use library::{Compiled, Failure, Nvrtc};

use crate::backend::build::compiler::{Compilation, Versions};
use crate::backend::build::dependencies::identify_program;
use crate::backend::build::included::CompilerEnvironment;
use crate::backend::build::sources::write_below;
use crate::backend::build::{Artifact, BuildError, Compiler, inject};
use crate::task::{Digest, Readings, Target};

/// Compiles functions without `__device__` or `__host__` as device code.
const DEFAULT_DEVICE: &str = "-default-device";
const OUT_OF_MEMORY: [&str; 3] = [": out of memory", "Memory allocation failure", "bad_alloc"];

/// The path and version of the library that would compile for this GPU, or for an unknown one.
pub fn find_nvrtc(target: Option<&Target>) -> Result<(PathBuf, String), BuildError> {
    target
        .map_or_else(Nvrtc::get, Nvrtc::for_target)
        .map(|nvrtc| (nvrtc.path.clone(), nvrtc.version()))
}

/// Compiles a source of our own, in this process.
pub fn compile_cuda(
    source: &str,
    target: &Target,
    kernels: &[&str],
) -> Result<Artifact, BuildError> {
    let nvrtc = Nvrtc::for_target(target)?;
    let kernels: Vec<_> = kernels.iter().map(|name| name.to_string()).collect();
    let mut options = vec![format!("-arch={}", target.0)];
    options.extend(nvrtc.include_dirs.iter().map(|directory| include(directory)));
    Unit { source, options, kernels: &kernels, symbols: &[], may_be_minimal: true, standard: None }
        .compile(nvrtc)
}

pub struct NvrtcCompiler(&'static Nvrtc);

impl NvrtcCompiler {
    pub fn find() -> Result<Self, BuildError> {
        Nvrtc::get().map(Self)
    }
}

impl Compiler for NvrtcCompiler {
    fn versions(&self) -> Result<Versions, BuildError> {
        Ok(vec![("NVRTC".into(), self.0.version())])
    }

    fn environment(&self, _: &[String], _: &Path) -> Option<CompilerEnvironment> {
        let (identity, include_dirs) =
            (identify_program(&self.0.path), self.0.include_dirs.clone());
        Some(CompilerEnvironment { identity, include_dirs, implied_options: Vec::new() })
    }

    fn select_for(&mut self, target: &Target) -> Result<Option<PathBuf>, BuildError> {
        let previous = std::mem::replace(&mut self.0, Nvrtc::for_target(target)?);
        Ok((self.0.path != previous.path).then(|| self.0.path.clone()))
    }

    fn check_options(&self, options: &[String], target: &Target) -> Option<String> {
        architecture::warning(options, target, &self.0.architectures)
    }

    fn own_include_dirs(&self) -> &[PathBuf] {
        &self.0.include_dirs
    }

    fn compile(
        &self,
        compilation: &Compilation,
        _: &mut Vec<PathBuf>,
    ) -> Result<Artifact, BuildError> {
        let (nvrtc, recipe) = (self.0, compilation.recipe);
        let root = sources_for(compilation).map_err(BuildError::of_scratch)?;
        let standard = compilation.scratch.join("standard");
        if !standard.exists() {
            standard_headers::write(&standard).map_err(BuildError::of_scratch)?;
        }
        let mut options =
            architecture::options(&recipe.options, compilation.target, &nvrtc.architectures);
        options.extend(options::translate(&recipe.options, &root));
        let system_dirs = compilation
            .wrapper_dir
            .into_iter()
            .chain(nvrtc.include_dirs.iter().map(PathBuf::as_path));
        options.extend(system_dirs.chain([standard.as_path()]).map(include));
        let main = root.join(&recipe.main);
        let source =
            format!("{}#include \"{}\"\n", inject::cuda_prelude(&recipe.defines), main.display());
        let may_be_minimal = !compilation
            .included
            .own
            .iter()
            .flat_map(|file| &file.words)
            .any(|word| is_of_runtime(word));
        let (kernels, symbols) = (&recipe.kernels[..], &recipe.symbols[..]);
        Unit {
            source: &source,
            options,
            kernels,
            symbols,
            may_be_minimal,
            standard: Some(&standard),
        }
        .compile(nvrtc)
    }
}

/// The sources' root, or that of a copy without the pragmas whose unroll factor is 0.
fn sources_for(compilation: &Compilation) -> io::Result<PathBuf> {
    let names = inject::zero_unroll_factors(&compilation.recipe.defines);
    if names.is_empty() {
        return Ok(compilation.root.to_owned());
    }
    let root = compilation.scratch.join(Digest::of(&names).to_string());
    if !root.exists() {
        for source in compilation.sources {
            let text =
                inject::without_unroll_pragmas(source.text.trim_start_matches('\u{feff}'), &names);
            let original = compilation.root.join(&source.name);
            write_below(
                &root,
                &source.name,
                format!("#line 1 \"{}\"\n{text}", original.display()),
            )?;
        }
    }
    Ok(root)
}

/// `--minimal` leaves out the runtime's macros, which a source could test without failing.
fn is_of_runtime(word: &str) -> bool {
    let after_prefix = word.strip_prefix("cuda").unwrap_or_default();
    after_prefix.starts_with(char::is_uppercase)
        || word.starts_with("CUDA")
        || word.ends_with("_H__")
}

fn include(directory: &Path) -> String {
    format!("--include-path={}", directory.display())
}

struct Unit<'a> {
    source: &'a str,
    options: Vec<String>,
    kernels: &'a [String],
    symbols: &'a [String],
    may_be_minimal: bool,
    /// The directory of the standard headers.
    standard: Option<&'a Path>,
}

impl Unit<'_> {
    fn compile(mut self, nvrtc: &Nvrtc) -> Result<Artifact, BuildError> {
        let addresses = self.symbols.iter().map(|symbol| format!("&{symbol}"));
        let names: Vec<_> = self.kernels.iter().cloned().chain(addresses).collect();
        self.options.push("-Xptxas=-v".into());
        if nvrtc.release >= (12, 9) {
            self.options.push("--no-cache".into());
        }
        // `--minimal` skips the declarations of textures and the runtime, which is a third of a
        // small kernel's compile time. A source that needs them fails early, before ptxas.
        let mut minimal =
            (self.may_be_minimal && nvrtc.release >= (12, 4)).then(|| "--minimal".to_owned());
        let Compiled { cubin, ptx, mut lowered, log } = loop {
            let options = [&self.options, minimal.as_slice()].concat();
            let failure = match nvrtc.compile(self.source, &options, &names) {
                Ok(compiled) => break compiled,
                Err(failure) => failure,
            };
            let fixes = self.fixes(&failure.log);
            if fixes.is_empty() && (minimal.take().is_none() || failure.log.contains("ptxas error"))
            {
                return Err(self.explain(nvrtc, failure));
            }
            self.options.extend(fixes);
        };
        if cubin.is_empty() {
            return Err(BuildError::rejected(
                "NVRTC made no machine code: remove -dlto and -optix-ir from the options",
                true,
            ));
        }
        let symbols = lowered.split_off(self.kernels.len());
        let (readings, accesses) = (readings(&log, &lowered), access::of_kernels(&ptx, &lowered));
        Ok(Artifact {
            image: cubin,
            kernels: lowered,
            symbols,
            readings,
            accesses,
            cuda_major: Some(nvrtc.release.0),
        })
    }

    /// Options, not yet tried, that may let NVRTC accept what nvcc accepts. They are added only
    /// after a failure, because a source may define the same names itself.
    fn fixes(&self, log: &str) -> Vec<String> {
        let headers = self.standard.iter().flat_map(|place| standard_headers::missed(place, log));
        let headers = headers.map(|header| format!("--pre-include={}", header.display()));
        let for_host_code = log.contains(DEFAULT_DEVICE).then(|| DEFAULT_DEVICE.to_owned());
        headers.chain(for_host_code).filter(|option| !self.options.contains(option)).collect()
    }

    fn explain(&self, nvrtc: &Nvrtc, Failure { status, log }: Failure) -> BuildError {
        let which = format!("NVRTC {} at {}", nvrtc.version(), nvrtc.path.display());
        if status == library::BUILTINS_FAILED {
            return BuildError::Unable(format!("{which} is incomplete: {}", log.trim()));
        }
        if status == library::OUT_OF_MEMORY || OUT_OF_MEMORY.iter().any(|sign| log.contains(sign)) {
            return BuildError::out_of_memory(&log);
        }
        let lacks_file = log.contains("open source file");
        // The headers of C++'s library have no extension.
        let missing =
            log.split_once("open source file \"").and_then(|(_, rest)| rest.split_once('"'));
        let lacks_library = missing.is_some_and(|(name, _)| !name.contains('.'));
        let hint = if log.contains("__nv_name_map") {
            "the spec names a kernel or a constant that the source lacks; give its namespace and template arguments too\n"
        } else if lacks_file && nvrtc.include_dirs.is_empty() {
            "the CUDA headers were not found beside NVRTC; set CUDA_HOME, or add -I to the options\n"
        } else if lacks_library || log.contains("identifier \"cuda") {
            "NVRTC compiles only device code: put host code and its headers inside #ifndef __CUDACC_RTC__, and use <cuda/std/...> in kernels\n"
        } else {
            ""
        };
        let is_transient =
            lacks_file || ["nternal", "allocation"].iter().any(|sign| log.contains(sign));
        let lines = log
            .lines()
            .filter(|line| !line.starts_with("ptxas info") && !line.starts_with("ptxas  "));
        let log = lines.collect::<Vec<_>>().join("\n");
        let (before, after) = if log.starts_with("__nv_name_map") {
            (hint, "")
        } else if log.contains("__nv_name_map") {
            ("", "")
        } else {
            ("", hint)
        };
        BuildError::rejected(
            &format!("{before}{log}\n{after}"),
            status == library::COMPILATION_FAILED && !is_transient,
        )
    }
}

/// The resources that ptxas reports. For several kernels, the maximum of each.
fn readings(log: &str, kernels: &[String]) -> Readings {
    let mut readings = Readings::new();
    for report in log.split("Compiling entry function '").skip(1) {
        if !report
            .split_once('\'')
            .is_some_and(|(name, _)| kernels.iter().any(|kernel| kernel == name))
        {
            continue;
        }
        for (name, unit) in [
            ("registers", " registers"),
            ("spill_bytes", " bytes spill stores"),
            ("local_bytes", " bytes stack frame"),
            ("shared_bytes", " bytes smem"),
        ] {
            let number = report
                .split_once(unit)
                .and_then(|(before, _)| before.rsplit(' ').next()?.parse().ok());
            let most = readings.entry(name.into()).or_insert(0.0);
            *most = most.max(number.unwrap_or(0.0));
        }
    }
    readings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_kernels_are_read() {
        let log = "\
ptxas info    : Compiling entry function 'add_naive' for 'sm_90'
ptxas         .     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 200 registers, used 0 barriers
ptxas info    : Compiling entry function 'add' for 'sm_90'
ptxas         .     24 bytes stack frame, 20 bytes spill stores, 36 bytes spill loads
ptxas info    : Used 32 registers, used 1 barriers, 3600 bytes smem";
        let expected = [
            ("registers", 32.0),
            ("spill_bytes", 20.0),
            ("local_bytes", 24.0),
            ("shared_bytes", 3600.0),
        ];
        assert_eq!(
            readings(log, &["add".into()]),
            expected.map(|(name, n)| (name.into(), n)).into()
        );
    }
}
