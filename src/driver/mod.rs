//! Hands out tasks and records their results.
//!
//! A [`Campaign`] is a source of tasks: a tuning run, a batch of jobs, or filling the cache. The
//! scheduler leases them to agents, and does no I/O. `shell` connects it to sockets, signals and
//! the journal, and `simulation` to pretend agents on a virtual clock.
//!
//! The `fleet` is the agents and their slots, and the `ledger` gathers what is to be journaled.
//! `cost`, `pace` and `history` learn how long tasks take.

mod batch;
mod campaign;
mod cost;
mod fleet;
mod history;
mod ledger;
mod pace;
mod precompile;
mod scheduler;
mod shell;
mod simulation;
mod tuning;

pub use batch::{Batch, BatchSettings};
pub use campaign::Campaign;
pub use history::History;
pub use precompile::Precompile;
pub use scheduler::{Policy, Scheduler};
pub use shell::{Inbox, Shell};
pub use simulation::{Replay, Simulation};
pub use tuning::{Problem, Size, Tuning, TuningSettings, UsesCores};
