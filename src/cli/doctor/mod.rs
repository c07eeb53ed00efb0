//! The `doctor` command.

mod cluster;

use std::collections::BTreeMap;

use comfy_table::{CellAlignment, Table, presets};
use serde_json::json;

use super::rank::{is_first_of_step, is_first_on_node, node_name};
use super::{Exit, Options, output};
use crate::backend::build;
use crate::doctor::cluster::{ClusterReport, NodeReport};
use crate::doctor::sharing::{self, PARTIES, Study};
use crate::doctor::{self, Check, Status};
use crate::gpu::Share;
use crate::launch;
use crate::report::text::counted;
use crate::slurm::SlurmContext;

/// Check this machine and its cluster, and say how to fix what is missing or broken
///
/// On a login node it also runs a short job, and checks each of that job's nodes. It exits with 1
/// only if something is installed but does not work.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  ktune-slurm doctor
  ktune-slurm doctor -p gpu --wait 5m
  srun -N4 --gres=gpu:4 ktune-slurm doctor
  srun --gres=gpu:1 -c8 ktune-slurm doctor --sharing")]
pub struct Args {
    /// Time a kernel while seven others run, under each way of sharing the first GPU
    #[arg(long)]
    sharing: bool,
    #[command(flatten)]
    job: cluster::Args,
}

pub fn run(options: &Options, args: &Args) -> anyhow::Result<Exit> {
    // Only one rank per node runs the checks. More would disturb each other.
    if !is_first_on_node() {
        return Ok(Exit::Done);
    }
    let place = SlurmContext::of_process().unwrap_or(SlurmContext::Outside);
    let share = launch::share(&place);
    if args.sharing {
        return measure(options, &share);
    }
    let cache = options.cache_dir.clone().or_else(build::default_cache_dir);
    let examine = || doctor::examine(&share, cache.as_deref());
    if let Some(login_node) = &args.job.report_to {
        cluster::report_node(options, login_node, &place, &share, examine)?;
        return Ok(Exit::Done);
    }

    let (node, checks) = (node_name(), examine());
    show(options, &node, &node, &checks);
    let cluster = cluster::try_cluster(options, &args.job)?;
    if let Some(cluster) = &cluster {
        show(options, "the cluster", "\nThe cluster", &cluster.checks);
        for report in &cluster.nodes {
            show(options, &report.node, &heading(report), &report.checks);
        }
    }
    if options.json && is_first_of_step() {
        output::json(&json!({"node": node, "checks": checks, "cluster": cluster}))?;
    }
    let is_broken = checks.iter().any(|check| check.status == Status::Broken)
        || cluster.as_ref().is_some_and(ClusterReport::is_broken);
    Ok(if is_broken { Exit::Failed } else { Exit::Done })
}

/// With `--json` only the faults are shown, on stderr.
fn show(options: &Options, place: &str, heading: &str, checks: &[Check]) {
    if !options.json {
        return output::result(format_args!("{heading}\n{}", check_table(checks)));
    }
    for check in checks.iter().filter(|check| check.status == Status::Broken) {
        output::warning(format_args!("{place}: {}: {}", check.subject, check.finding));
    }
}

fn heading(report: &NodeReport) -> String {
    let mut cores = counted(report.cores as u64, "core");
    if let Some(allocated) = report.allocated_cores.filter(|&count| count != report.cores) {
        cores += &format!(" usable of {allocated} allocated");
    }
    let gpus = counted(report.gpus.len() as u64, "GPU");
    format!("\n{}: {cores}, {gpus}, {}", report.node, doctor::describe_memory(report.memory))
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
        table.add_row([status, &check.subject, &format!("{}{cure}", check.finding)]);
    }
    table.trim_fmt()
}

fn measure(options: &Options, share: &Share) -> anyhow::Result<Exit> {
    if !is_first_of_step() {
        return Ok(Exit::Done);
    }
    if share.core_count < PARTIES as usize {
        output::warning(format_args!(
            "{PARTIES} threads launch kernels from {} core(s), so the times include waiting \
             for a core",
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
         Times are ms per launch; alone on the GPU the kernel takes {:.2}. Its seven \
         neighbours run the same kernel:\nas streams of its own process in the first three rows, \
         and as separate processes in the rest.\n\n{table}\n\n{}",
        study.gpu,
        study.sm_count,
        study.driver,
        study.whole_gpu,
        study.explanation().unwrap_or_default()
    )
}
