//! The `doctor` command.

use std::collections::BTreeMap;

use comfy_table::{CellAlignment, Table, presets};
use serde_json::json;

use super::rank::{is_first_of_step, is_first_on_node, node_name};
use super::{Exit, Options, output};
use crate::backend::build;
use crate::doctor::sharing::{self, PARTIES, Study};
use crate::doctor::{self, Check, Status};
use crate::gpu::Share;

/// Check this machine, and say how to cure what is missing or broken
///
/// It exits with 1 only if something is there and does not work.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  ktune-slurm doctor
  srun -N4 --gres=gpu:4 ktune-slurm doctor
  srun --gres=gpu:1 -c8 ktune-slurm doctor --sharing")]
pub struct Args {
    /// Time a kernel beside seven busy neighbours, under each way of sharing the first GPU
    #[arg(long)]
    sharing: bool,
}

pub fn run(options: &Options, args: &Args) -> anyhow::Result<Exit> {
    // A node's other tasks would only get in the way of the first.
    if !is_first_on_node() {
        return Ok(Exit::Done);
    }
    let share = Share::of_process();
    if args.sharing { measure(options, &share) } else { examine(options, &share) }
}

fn examine(options: &Options, share: &Share) -> anyhow::Result<Exit> {
    let cache = options.cache_dir.clone().or_else(build::default_cache_dir);
    let checks = doctor::examine(share, cache.as_deref());
    let node = node_name();
    if !options.json {
        output::result(format_args!("{node}\n{}", check_table(&checks)));
    } else if is_first_of_step() {
        output::json(&json!({"node": node, "checks": checks}))?;
    }
    let broken: Vec<_> = checks.iter().filter(|check| check.status == Status::Broken).collect();
    for check in broken.iter().filter(|_| options.json) {
        output::warning(format_args!("{node}: {}: {}", check.subject, check.finding));
    }
    Ok(if broken.is_empty() { Exit::Done } else { Exit::Failed })
}

fn check_table(checks: &[Check]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for check in checks {
        let status = match check.status {
            Status::Ok => "ok",
            Status::Missing => "missing",
            Status::Broken => "BROKEN",
        };
        let cure = check.cure.as_ref().map_or(String::new(), |cure| format!("\ncure: {cure}"));
        table.add_row([status, check.subject, &format!("{}{cure}", check.finding)]);
    }
    table.trim_fmt()
}

fn measure(options: &Options, share: &Share) -> anyhow::Result<Exit> {
    if !is_first_of_step() {
        return Ok(Exit::Done);
    }
    if share.core_count < PARTIES as usize {
        output::warning(format_args!(
            "{PARTIES} parties on {} core(s) also wait for each other on the host",
            share.core_count
        ));
    }
    output::remark("Timing a kernel beside busy neighbours; this takes about 15 seconds.");
    let study = sharing::study(share)?;
    let mut failures = BTreeMap::<_, Vec<_>>::new();
    for row in &study.rows {
        if let Some(why) = &row.error {
            failures.entry(why).or_default().push(row.mode);
        }
    }
    for (why, modes) in &failures {
        output::warning(format_args!("not measured ({}): {why}", modes.join("; ")));
    }
    if options.json {
        output::json(&study)?;
    } else {
        output::result(describe(&study));
    }
    Ok(if failures.is_empty() { Exit::Done } else { Exit::Failed })
}

fn describe(study: &Study) -> String {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(["Mode", "SMs", "Alone", "Beside", "Slowdown", "Neighbours"]);
    for row in &study.rows {
        let mut cells = vec![row.mode.to_owned()];
        if let Some(figures) = &row.figures {
            cells.extend([
                figures.sms.to_string(),
                format!("{:.2}", figures.alone),
                format!("{:.2}", figures.beside),
                format!("{:.2}x", figures.slowdown),
                format!("{:.2}", figures.neighbours),
            ]);
        }
        table.add_row(cells);
    }
    table
        .column_iter_mut()
        .skip(1)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    format!(
        "{}, {} SMs, driver {}\n\
         Times are ms a launch; with the GPU to itself the kernel takes {:.2}. Its seven \
         neighbours run the same kernel:\nas streams of its own process in the first three rows, \
         and as separate processes in the rest.\n\n{table}\n\n{}",
        study.gpu,
        study.sm_count,
        study.driver,
        study.whole_gpu,
        study.explanation().unwrap_or_default()
    )
}
