//! The `export` command.

use std::io::ErrorKind;

use anyhow::anyhow;

use super::{Exit, Options, bad_input, output, runs};
use crate::report::export::{self, ExportError, Format, Selection};

/// Write a run's results to stdout, in another program's format
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  ktune-slurm export ktune-runs/convolution --format csv > results.csv
  ktune-slurm export ktune-runs/convolution --format header > tuned.h
  ktune-slurm export ktune-runs/gemm --format kernel-tuner --device H100 --size n=4096 > cache.json")]
pub struct Args {
    #[command(flatten)]
    run: runs::Choice,
    /// What to write
    #[arg(long, value_enum, ignore_case = true, default_value = "json")]
    format: Format,
    /// Only the results of the device whose name contains this text
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Only the results at this problem size, such as n=4096
    #[arg(long, value_name = "LABEL")]
    size: Option<String>,
}

pub fn run(options: &Options, args: &Args) -> anyhow::Result<Exit> {
    if options.output.is_some() {
        return Err(bad_input(anyhow!("export writes to stdout: use > FILE in place of --output")));
    }
    if options.json && matches!(args.format, Format::Csv | Format::Header) {
        return Err(bad_input(anyhow!("that --format is not JSON, so leave out --json")));
    }
    let mut reader = args.run.open()?;
    let selection = Selection { device: args.device.clone(), size: args.size.clone() };
    let mut out = output::stream();
    let written = export::write(&mut reader, args.format, &selection, &mut out)
        .and_then(|remarks| Ok(out.flush().map(|()| remarks)?));
    match written {
        Ok(remarks) => remarks.into_iter().for_each(output::warning),
        Err(ExportError::Write(error)) if error.kind() == ErrorKind::BrokenPipe => {}
        Err(error @ ExportError::Unsuitable(_)) => return Err(bad_input(error)),
        Err(error) => return Err(error.into()),
    }
    Ok(Exit::Done)
}
