//! The options that may come before or after any command.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use clap::value_parser;

use super::bad_input;
use super::sharing::{self, MpsShare};
use crate::backend::build::default_cache_dir;
use crate::gpu::{Division, SlotRequest};
pub use crate::spec::parse_duration as duration;

pub const SEARCH: &str = "Search";
pub const SLOTS: &str = "Slots and compilers";
pub const REMOTE: &str = "Agents outside Slurm";
pub const OUTPUT: &str = "Output";

#[derive(Debug, Clone, clap::Args)]
#[command(mut_args = ignore_empty_variable)]
pub struct Options {
    /// The run's directory; running again with the same one resumes [default: ktune-runs/NAME]
    #[arg(long, short, global = true, value_name = "DIR", help_heading = OUTPUT)]
    pub output: Option<PathBuf>,
    /// Start over; the old journal is renamed, not deleted
    #[arg(long, global = true, help_heading = OUTPUT)]
    pub fresh: bool,
    /// Keep earlier results although a file or setting that they depend on has changed
    #[arg(long, global = true, conflicts_with = "fresh", help_heading = OUTPUT)]
    pub keep_results: bool,
    /// Print one JSON document on stdout
    #[arg(long, global = true, help_heading = OUTPUT)]
    pub json: bool,
    /// Print only results, warnings and errors
    #[arg(long, short, global = true, help_heading = OUTPUT)]
    pub quiet: bool,
    /// Log what each process does; give it twice for more detail
    #[arg(long, short, global = true, action = clap::ArgAction::Count, help_heading = OUTPUT)]
    pub verbose: u8,

    /// The search strategy; overrides the spec's
    #[arg(long, global = true, value_name = "NAME", help_heading = SEARCH)]
    pub strategy: Option<String>,
    /// An option of the strategy; may be repeated
    #[arg(long, global = true, value_name = "NAME=VALUE", help_heading = SEARCH)]
    pub strategy_option: Vec<String>,
    /// Evaluate at most this many distinct configurations
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u64).range(1..),
          help_heading = SEARCH)]
    pub max_evaluations: Option<u64>,
    /// End a search after this long, finals included; in a batch, start no more jobs. Such as 10m
    #[arg(long, global = true, value_name = "TIME", value_parser = duration, help_heading = SEARCH)]
    pub time_limit: Option<Duration>,
    /// The random seed of the search
    #[arg(long, global = true, value_name = "N", help_heading = SEARCH)]
    pub seed: Option<u64>,
    /// An earlier run or recording that guides the search
    #[arg(long, global = true, value_name = "PATH", help_heading = SEARCH)]
    pub prior: Option<PathBuf>,
    /// How many of the best configurations to measure again at the end; 0 turns that off
    #[arg(long, global = true, value_name = "N", help_heading = SEARCH)]
    pub finalists: Option<u32>,
    /// Do not check the kernel's outputs
    #[arg(long, global = true, help_heading = SEARCH)]
    pub no_verify: bool,

    /// When slots share a GPU: choose the best configuration for a whole GPU, or for one slot's
    /// share
    #[arg(long, global = true, value_enum, default_value_t, value_name = "WHAT",
          help_heading = SEARCH)]
    pub winner_for: WinnerFor,
    /// Whether predicted times decide the order of tasks and where they run
    #[arg(long, global = true, value_enum, default_value_t, help_heading = SEARCH)]
    pub scheduler: Scheduler,

    /// Use at most this many slots
    #[arg(long, global = true, value_name = "N", env = "KERNEL_TUNER_PARALLEL",
          value_parser = value_parser!(u32).range(1..), help_heading = SLOTS)]
    pub parallel: Option<u32>,
    /// Compilers on each node [default: one per core, if there is enough memory]
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u32).range(1..=4096),
          help_heading = SLOTS)]
    pub compile_jobs: Option<u32>,
    /// Divide each GPU into floor(100/P) slots under MPS, each limited to P% of its threads; auto
    /// finds the best number of jobs and percentage while they run
    #[arg(long, global = true, value_name = "P|auto", value_parser = sharing::mps_share,
          help_heading = SLOTS)]
    pub mps_share: Option<MpsShare>,
    /// For --mps-share auto: a count of the work done in a job's output, such as 'step (\d+)'
    #[arg(long, global = true, value_name = "REGEX", value_parser = sharing::progress,
          help_heading = SLOTS)]
    pub progress: Option<String>,
    /// The device memory that each MPS slot may take, such as 10G
    #[arg(long, global = true, value_name = "SIZE", value_parser = crate::spec::parse_bytes, help_heading = SLOTS)]
    pub mps_memory: Option<u64>,
    /// Divide each GPU into this many slots; they are time-sliced unless --mps-share is given too
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u32).range(1..=1024),
          help_heading = SLOTS)]
    pub jobs_per_gpu: Option<u32>,
    /// Give each of the --jobs-per-gpu tuning slots (default 4) its own SMs
    #[arg(long, global = true, value_enum, value_name = "HOW", help_heading = SLOTS)]
    pub partition: Option<Partition>,
    /// Shell code to run before each job or searched command, such as 'module load cuda'
    #[arg(long, global = true, value_name = "LINE", help_heading = SLOTS)]
    pub setup: Option<String>,
    /// The compile cache [default: ~/.cache/ktune-slurm]
    #[arg(long, global = true, value_name = "DIR", env = "KTUNE_CACHE_DIR", help_heading = SLOTS)]
    pub cache_dir: Option<PathBuf>,
    /// The largest size of the compile cache; 0 turns it off
    #[arg(long, global = true, value_name = "SIZE", value_parser = crate::spec::parse_bytes, default_value = "4G",
          env = "KTUNE_CACHE_SIZE", help_heading = SLOTS)]
    pub cache_size: u64,

    /// Wait at this address for agents, and run nothing on this machine
    #[arg(long, global = true, value_name = "ADDR", help_heading = REMOTE)]
    pub listen: Option<String>,
    /// With --listen, run an agent on this machine too
    #[arg(long, global = true, help_heading = REMOTE)]
    pub local_agent: bool,
    /// The file (mode 0600) with the key that a driver and its agents share
    #[arg(long, global = true, value_name = "FILE", env = "KTUNE_KEY_FILE", help_heading = REMOTE)]
    pub key_file: Option<PathBuf>,
    /// How long an agent may be silent before its tasks move to other agents
    #[arg(long, global = true, value_name = "TIME", value_parser = duration, default_value = "30s",
          env = "KTUNE_LEASE", help_heading = REMOTE)]
    pub lease: Duration,
    /// How long an agent tries to reach its driver, and how long a driver waits when it has no
    /// agent
    #[arg(long, global = true, value_name = "TIME", value_parser = duration, default_value = "60s",
          env = "KTUNE_CONNECT_TIMEOUT", help_heading = REMOTE)]
    pub connect_timeout: Duration,

    /// Replaces a spec's `timeout`. Only `python` sets it, because a script has no spec to edit.
    #[arg(skip)]
    pub launch_timeout: Option<Duration>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum WinnerFor {
    /// A whole GPU
    #[default]
    Gpu,
    /// One slot's share of a GPU
    Share,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Scheduler {
    /// The longest task first, on the device where it will finish soonest
    #[default]
    Predictive,
    /// In order, on the first free slot
    Eager,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Partition {
    /// With CUDA green contexts
    Green,
}

impl Options {
    /// None if the cache is turned off.
    pub fn cache_directory(&self) -> Option<PathBuf> {
        self.cache_dir.clone().or_else(default_cache_dir).filter(|_| self.cache_size > 0)
    }

    pub fn slot_request(&self) -> anyhow::Result<SlotRequest> {
        let refuse = |why: &str| Err(bad_input(anyhow!("{why}")));
        let division = match (self.mps_share, self.jobs_per_gpu, self.partition) {
            (Some(_), _, Some(Partition::Green)) => {
                return refuse(
                    "--partition green cannot be used with --mps-share: under a thread \
                     percentage, kernels may spread beyond their green context. Use \
                     --partition green --jobs-per-gpu N",
                );
            }
            (Some(MpsShare::Percent(percent)), slots, None) => Division::Mps { percent, slots },
            (Some(MpsShare::Auto), most_slots, None) => Division::Auto { most_slots, mps: true },
            (None, parts, Some(Partition::Green)) => Division::Green { parts: parts.unwrap_or(4) },
            (None, None, None) => Division::Whole,
            (None, Some(slots), None) => Division::TimeSliced { slots },
        };
        if self.progress.is_some() && self.mps_share != Some(MpsShare::Auto) {
            return refuse(
                "--progress is read only by --mps-share auto; add that, or leave it out",
            );
        }
        let request = SlotRequest {
            division,
            memory_limit: self.mps_memory,
            parallel: self.parallel,
            compilers: self.compile_jobs,
            progress: self.progress.clone(),
        };
        request.validate().map_err(|why| bad_input(anyhow!(why)))?;
        Ok(request)
    }
}

/// Treats an empty variable as unset, because scripts turn a variable off with `NAME=`.
fn ignore_empty_variable(option: clap::Arg) -> clap::Arg {
    let value = option.get_env().and_then(std::env::var_os);
    if value.is_some_and(|value| value.is_empty()) { option.env(None) } else { option }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::cli::Cli;

    #[test]
    fn times_and_sizes_are_read_in_either_letter_case() {
        let cli = Cli::parse_from(["ktune-slurm", "--time-limit", "10M", "--cache-size", "1.5kib"]);
        assert_eq!(cli.options.time_limit.unwrap().as_secs(), 600);
        assert_eq!(cli.options.cache_size, 1536);
    }
}
