//! The `convert` command.

use std::path::PathBuf;

use serde_json::json;

use super::{Exit, Options, bad_input, output};
use crate::spec;

/// Print a T1 file (Kernel Tuner, BAT or KTT) as a YAML spec
///
/// Paths in the spec start from the T1 file's directory, so save it there. Every command also
/// takes a T1 file as it is; convert one to add a reference, metrics or several sizes.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  ktune-slurm convert gemm/gemm.json > gemm/spec.yaml")]
pub struct Args {
    /// The T1 file
    file: PathBuf,
}

pub fn run(options: &Options, args: &Args) -> anyhow::Result<Exit> {
    let converted = spec::convert(&args.file).map_err(bad_input)?;
    converted.warnings.iter().for_each(output::warning);
    if options.json {
        output::json(&json!({"spec": converted.yaml, "warnings": converted.warnings}))?;
    } else {
        output::result(converted.yaml.trim_end());
    }
    Ok(Exit::Done)
}
