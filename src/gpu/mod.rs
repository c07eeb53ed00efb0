//! The node's GPUs and cores, and how they are divided into slots.

mod amd;
mod cores;
pub mod deadline;
mod inventory;
pub mod mps;
mod nvml;
mod probe;
mod request;
mod share;
mod slots;

pub use cores::{core_list, processor_model};
pub use inventory::{DiscoveryError, Gpu, Inventory, discover};
pub use probe::probe_main;
pub use request::{Division, SlotRequest};
pub use share::Share;
pub use slots::{Need, PlanError, Slot, SlotPlan, why_no_gpu};

/// Changes to a child's environment: a value to set, or none to remove the variable.
pub type Environment = Vec<(String, Option<String>)>;

pub fn apply(environment: &Environment, command: &mut std::process::Command) {
    for (name, value) in environment {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}
