//! The `submit` command.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Args as _, CommandFactory, value_parser};
use serde_json::json;

use super::directory::{Work, suffixed};
use super::{Cli, Exit, Options, bad_input, options, output, run, runs, tune};
use crate::slurm::script::{Request, quote};
use crate::slurm::{Gpus, Partition, sbatch};
use crate::spec::Hardware;

const USUAL_TIME: Duration = Duration::from_secs(3600);
const JOB: &str = "The Slurm job";
/// Slurm may send its warning signal two minutes before the limit, so a shorter job does little.
const SHORTEST_REQUEUED: Duration = Duration::from_secs(5 * 60);

/// Check a spec or a list of jobs, and submit it to Slurm as a batch job
///
/// Several specs make a job array. Options such as --strategy and --mps-share are passed on to
/// the job. Submitting the same again resumes.
#[derive(Debug, clap::Args)]
#[command(
    disable_help_subcommand = true,
    after_help = "Examples:
  ktune-slurm submit spec.yaml -N4 --gpus-per-node 2 --time 2h
  ktune-slurm submit gemm.yaml stencil.yaml --requeue --dry-run
  ktune-slurm submit --gpus-per-node 8 --mps-share 25 run jobs.txt"
)]
pub struct Args {
    /// The specs to tune
    #[arg(value_name = "SPEC")]
    specs: Vec<PathBuf>,
    #[command(subcommand)]
    work: Option<Kind>,

    /// How many nodes
    #[arg(long, short = 'N', global = true, value_name = "N", default_value_t = 1,
          value_parser = value_parser!(u32).range(1..), help_heading = JOB)]
    nodes: u32,
    /// The GPUs of each node, such as 4 or a100:4 [default: the most that one task needs]
    #[arg(long, global = true, value_name = "[TYPE:]N", value_parser = Gpus::from_argument,
          help_heading = JOB)]
    gpus_per_node: Option<Gpus>,
    /// The cores of each node [default: the GPUs' share of the node's]
    #[arg(long, short = 'c', global = true, value_name = "N",
          value_parser = value_parser!(u32).range(1..), help_heading = JOB)]
    cpus_per_node: Option<u32>,
    /// Slurm's time limit, such as 30m or 2h [default: 1h]
    #[arg(long, short = 't', global = true, value_name = "TIME",
          value_parser = options::duration, help_heading = JOB)]
    time: Option<Duration>,
    /// Slurm's partition
    #[arg(long, short = 'p', global = true, value_name = "NAME", help_heading = JOB)]
    slurm_partition: Option<String>,
    /// The account to charge
    #[arg(long, short = 'A', global = true, value_name = "NAME", help_heading = JOB)]
    account: Option<String>,
    /// The job's name in the queue
    #[arg(long, short = 'J', global = true, value_name = "NAME", help_heading = JOB)]
    job_name: Option<String>,
    /// Another option of sbatch, such as --sbatch=--qos=high; may be repeated
    #[arg(long, global = true, value_name = "OPTION", allow_hyphen_values = true,
          help_heading = JOB)]
    sbatch: Vec<String>,
    /// At the time limit, go back into the queue and resume, up to 20 times
    #[arg(long, global = true, help_heading = JOB)]
    requeue: bool,
    /// Print the script, and submit nothing
    #[arg(long, global = true, help_heading = JOB)]
    dry_run: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Kind {
    /// Tune specs; this is the default
    #[command(name = "python-free", visible_alias = "tune")]
    Tune {
        #[arg(value_name = "SPEC", required = true)]
        specs: Vec<PathBuf>,
    },
    Run(run::Args),
}

/// The job's work, after it has been checked.
struct Checked {
    arguments: Vec<String>,
    /// Each array element's spec and run directory. Empty if the job is not an array.
    elements: Vec<(String, String)>,
    outputs: Vec<String>,
    /// The most that one task needs.
    gpus: u32,
}

pub fn run(options: &Options, args: &Args) -> anyhow::Result<Exit> {
    if args.requeue && args.time.is_some_and(|time| time < SHORTEST_REQUEUED) {
        return Err(bad_input(anyhow!("--requeue needs a --time of 5m or more to make progress")));
    }
    let given = Cli::command().try_get_matches()?;
    let checked = match &args.work {
        Some(_) if !args.specs.is_empty() => {
            return Err(bad_input(anyhow!("give either specs or a command, not both")));
        }
        Some(Kind::Run(jobs)) => check_jobs(options, jobs, &given, !args.dry_run)?,
        Some(Kind::Tune { specs }) => check_specs(options, specs, &given, !args.dry_run)?,
        None => check_specs(options, &args.specs, &given, !args.dry_run)?,
    };
    let batch = request(options, args, &checked)?.job().map_err(bad_input)?;
    let overriding = |options: &[String]| -> Vec<_> {
        let variables = options.iter().flat_map(|option| sbatch::overriding_variables(option));
        variables.map(|(name, value)| format!("{name}={value}")).collect()
    };
    for variable in overriding(&batch.defaults) {
        output::remark(format_args!("{variable} is set, and replaces the script's default."));
    }
    if args.dry_run {
        for variable in overriding(&batch.required) {
            output::warning(format_args!(
                "{variable} overrides a line of this script; unset it before you run sbatch"
            ));
        }
        match options.json {
            true => output::json(&json!({"script": batch.script, "outputs": checked.outputs}))?,
            false => output::result(batch.script.trim_end()),
        }
        return Ok(Exit::Done);
    }

    let sbatch::Submission { job, cluster, notices } =
        sbatch::submit(&batch.script, &batch.required)
            .context("cannot submit with sbatch (--dry-run shows the script)")?;
    notices.iter().for_each(|notice| output::remark(format_args!("sbatch: {notice}")));
    if job.is_none() {
        output::warning("sbatch succeeded, but printed no job id; `squeue --me` lists your jobs");
    }
    let has_usual_log = batch.defaults.iter().any(|option| option.starts_with("--output="))
        && sbatch::overriding_variables("--output").is_empty();
    let every_element = if checked.elements.is_empty() { "" } else { "_*" };
    let log = job.as_ref().filter(|_| has_usual_log);
    let log = log.map(|job| format!("ktune-{job}{every_element}.log"));
    if options.json {
        output::json(&json!({"job": job, "log": log, "outputs": checked.outputs}))?;
        return Ok(Exit::Done);
    }
    let elsewhere = cluster.map_or(String::new(), |name| format!(" --clusters {}", quote(&name)));
    output::result(match &job {
        Some(job) => format!("Submitted job {job}. To follow it:\n  squeue{elsewhere} --job {job}"),
        None => "To follow the job:".into(),
    });
    log.iter().for_each(|log| output::result(format_args!("  tail -f {log}")));
    for directory in &checked.outputs {
        output::result(format_args!("  ktune-slurm status {}", quote(directory)));
    }
    Ok(Exit::Done)
}

/// With `claim`, reserves the default directory now, so that a later submission cannot take it.
fn check_jobs(
    options: &Options,
    jobs: &run::Args,
    given: &ArgMatches,
    claim: bool,
) -> anyhow::Result<Checked> {
    let (work, gpus) = run::vet(options, jobs)?;
    let default = || work.directory(&work.usual(Path::new(runs::HOME)), &[], claim);
    let directory = options.output.clone().unwrap_or_else(default);
    let own = given.subcommand_matches("submit").and_then(|m| m.subcommand_matches("run"));
    let mut arguments = vec!["run".into()];
    arguments.extend(words(&Cli::command(), given)?);
    let command = run::Args::augment_args(clap::Command::new("run"));
    arguments.extend(words(&command, own.context("cannot find the arguments of `run`")?)?);
    Ok(Checked { arguments, elements: vec![], outputs: vec![text(&directory)?], gpus })
}

fn check_specs(
    options: &Options,
    specs: &[PathBuf],
    given: &ArgMatches,
    claim: bool,
) -> anyhow::Result<Checked> {
    if specs.is_empty() {
        return Err(bad_input(anyhow!("name a spec, or sub-jobs as in `submit run jobs.txt`")));
    }
    let is_array = specs.len() > 1;
    let (mut works, mut gpus) = (Vec::<Work>::new(), 0);
    for path in specs {
        let (spec, work) = (tune::vet(options, path)?, tune::work(path));
        if works.iter().any(|other| other.file == work.file) {
            return Err(bad_input(anyhow!("{} is given twice", path.display())));
        }
        if spec.backend.info().hardware != Hardware::Cpu {
            gpus = gpus.max(spec.command_gpus());
        }
        works.push(work);
    }
    let (mut elements, mut taken) = (Vec::new(), Vec::new());
    for (index, (path, work)) in specs.iter().zip(&works).enumerate() {
        let usual = work.usual(options.output.as_deref().unwrap_or(Path::new(runs::HOME)));
        // Release 0.1.0 added the array index to the names of specs that share a name.
        let numbered = suffixed(&usual, &index.to_string());
        let directory = match &options.output {
            Some(directory) if !is_array => directory.clone(),
            _ if is_array
                && work.owns(&usual) != Some(true)
                && work.owns(&numbered) == Some(true) =>
            {
                numbered
            }
            _ => work.directory(&usual, &taken, claim),
        };
        elements.push((text(path)?, text(&directory)?));
        taken.push(directory);
    }
    let outputs = elements.iter().map(|(_, directory)| directory.clone()).collect();
    let mut arguments = vec!["python-free".into()];
    arguments.extend(words(&Cli::command(), given)?);
    if is_array {
        arguments.retain(|word| !word.starts_with("--output="));
    } else {
        arguments.extend(elements.drain(..).flat_map(|(spec, _)| ["--".into(), spec]));
    }
    Ok(Checked { arguments, elements, outputs, gpus })
}

fn request(options: &Options, args: &Args, checked: &Checked) -> anyhow::Result<Request> {
    let in_options = args.sbatch.iter().rev().find_map(|it| it.strip_prefix("--partition="));
    let name = in_options.map(String::from).or(args.slurm_partition.clone());
    let goes_elsewhere = args.sbatch.iter().any(|it| it.starts_with("--clusters="))
        || std::env::var("SBATCH_CLUSTERS").is_ok_and(|names| !names.is_empty());
    // This cluster's nodes say nothing about those of another cluster.
    let partition = match goes_elsewhere {
        true => Partition::default(),
        false => Partition::ask(name.or(std::env::var("SBATCH_PARTITION").ok()).as_deref()),
    };
    let mut gpus = args.gpus_per_node.clone().unwrap_or(Gpus { kind: None, count: checked.gpus });
    if gpus.count > 0 && partition.with_gpus.as_ref().is_some_and(Vec::is_empty) {
        output::remark(
            "This cluster has no GPUs configured as GRES, so the job asks for none. It uses the \
             GPUs that it finds on its nodes.",
        );
        gpus = Gpus::default();
    }
    let cpus_per_node = args.cpus_per_node.unwrap_or_else(|| partition.fair_cpus(&gpus));
    let named = [
        ("partition", &args.slurm_partition),
        ("account", &args.account),
        ("job-name", &args.job_name),
    ];
    let named =
        named.iter().filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
    let left_to_us = [
        ("--time", args.time.is_none()),
        ("--gres", args.gpus_per_node.is_none()),
        ("--cpus-per-task", args.cpus_per_node.is_none()),
    ];
    Ok(Request {
        nodes: args.nodes,
        memory_per_cpu: partition.memory_per_cpu(&gpus, cpus_per_node),
        gpus: (gpus.count > 0).then_some(gpus),
        cpus_per_node,
        time: args.time.unwrap_or(USUAL_TIME),
        defaults: left_to_us.into_iter().filter(|it| it.1).map(|it| it.0).collect(),
        mps: options.mps_share.is_some(),
        requeue: args.requeue,
        options: named.chain(args.sbatch.iter().cloned()).collect(),
        program: text(std::env::current_exe()?)?,
        arguments: checked.arguments.clone(),
        elements: checked.elements.clone(),
    })
}

/// Rebuilds the arguments that the user gave from clap's matches, so that no option is forgotten.
fn words(command: &clap::Command, given: &ArgMatches) -> anyhow::Result<Vec<String>> {
    let (mut named, mut positional) = (Vec::new(), Vec::new());
    for argument in command.get_arguments() {
        let id = argument.get_id().as_str();
        if given.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        let values = given.get_raw(id).into_iter().flatten().map(text);
        let values = values.collect::<anyhow::Result<Vec<_>>>()?;
        match (argument.get_long(), argument.get_action()) {
            (Some(name), ArgAction::Count) => {
                named.extend((0..given.get_count(id)).map(|_| format!("--{name}")));
            }
            (Some(name), action) if !action.takes_values() => named.push(format!("--{name}")),
            (Some(name), _) => named.extend(values.iter().map(|value| format!("--{name}={value}"))),
            (None, _) if argument.is_last_set() => {
                positional.extend(["--".into()].into_iter().chain(values));
            }
            (None, _) => positional.extend(values),
        }
    }
    Ok([named, positional].concat())
}

fn text(word: impl AsRef<OsStr>) -> anyhow::Result<String> {
    let shown = Path::new(&word).display();
    let text = word.as_ref().to_str().map(String::from);
    text.ok_or_else(|| bad_input(anyhow!("{shown} is not UTF-8, so it cannot go into a script")))
}
