//! Assigns tasks to agents and records their results.
//!
//! A [`TaskSource`] makes the tasks: a tuning run, a batch of jobs, or filling the cache. The
//! scheduler leases them to agents, and does no I/O. `event_loop` connects it to sockets, signals
//! and the journal. `simulation` connects it to simulated agents and a virtual clock.
//!
//! `cluster` holds the agents and their slots, and `recorder` collects the journal's records.
//! `cost`, `pace` and `history` learn how long tasks take.

mod batch;
mod cluster;
mod cost;
mod event_loop;
mod history;
mod pace;
mod precompile;
mod recorder;
mod scheduler;
mod simulation;
mod task_source;
mod tuning;

pub use batch::{Batch, BatchSettings};
pub use event_loop::{EventLoop, Inbox};
pub use history::History;
pub use precompile::Precompile;
pub use scheduler::{Policy, Scheduler};
pub use simulation::{Replay, Simulation};
pub use task_source::TaskSource;
pub use tuning::{Problem, Size, Tuning, TuningSettings, UsesCores};
