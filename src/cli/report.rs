//! The `report` command.

use std::path::PathBuf;

use anyhow::anyhow;

use super::{Exit, Options, bad_input, output, runs};
use crate::report::html;

/// Write a run's report, one HTML file that works offline, and print its path
///
/// Every run writes its report when it ends. This command writes it again, also for a run that is
/// still going or was killed. It goes to report.html in the run's directory, or to the file or
/// directory that --output names.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  ktune-slurm report ktune-runs/convolution
  ktune-slurm report ktune-runs/convolution --output ~/convolution.html")]
pub struct Args {
    #[command(flatten)]
    run: runs::Choice,
}

pub fn run(options: &Options, args: &Args) -> anyhow::Result<Exit> {
    let mut reader = args.run.open()?;
    let is_page =
        |path: &PathBuf| path.extension().is_some_and(|end| end == "html" || end == "htm");
    let path = match &options.output {
        Some(directory) if directory.is_dir() => directory.join(html::FILE_NAME),
        Some(file) if is_page(file) => file.clone(),
        Some(other) => {
            let other = other.display();
            return Err(bad_input(anyhow!(
                "--output {other} is neither a directory nor an .html file"
            )));
        }
        None => reader.directory().join(html::FILE_NAME),
    };
    html::save(&mut reader, &path)?;
    if options.json {
        output::json(&serde_json::json!({"report": path.to_string_lossy()}))?;
    } else {
        output::result(path.display());
    }
    Ok(Exit::Done)
}
