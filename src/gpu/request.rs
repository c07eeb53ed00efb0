//! How the user wants each node divided.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Division {
    /// One slot a GPU.
    #[default]
    Whole,
    /// `--jobs-per-gpu`.
    TimeSliced { slots: u32 },
    /// `--mps-share`: floor(100 / percent) slots a GPU.
    Mps { percent: u32 },
    /// `--partition green`: this many slots a GPU, on disjoint SMs.
    Green { parts: u32 },
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotRequest {
    pub division: Division,
    /// Bytes of device memory for each MPS client.
    pub memory_limit: Option<u64>,
    /// `--parallel`: the most slots that the whole run uses.
    pub parallel: Option<u32>,
    /// `--compile-jobs`.
    pub compilers: Option<u32>,
}

/// What one MPS server accepts on one device.
const MPS_CLIENT_LIMIT: u32 = 48;
/// A smaller limit is surely a number without its unit.
const LEAST_MEMORY: u64 = 16 << 20;

impl SlotRequest {
    pub fn validate(&self) -> Result<(), String> {
        let clients = match self.division {
            Division::Mps { percent } => 100 / percent.max(1),
            Division::Green { parts } => parts,
            Division::Whole | Division::TimeSliced { .. } if self.memory_limit.is_some() => {
                return Err("--mps-memory is enforced by MPS, so it needs --mps-share".into());
            }
            Division::Whole | Division::TimeSliced { .. } => 0,
        };
        if clients > MPS_CLIENT_LIMIT {
            let cure = match self.division {
                Division::Green { .. } => "lower --jobs-per-gpu",
                _ => "the smallest share is --mps-share 3",
            };
            return Err(format!(
                "that makes {clients} slots a GPU, and MPS serves at most {MPS_CLIENT_LIMIT} \
                 clients on one; {cure}"
            ));
        }
        if self.memory_limit.is_some_and(|bytes| bytes < LEAST_MEMORY) {
            return Err("--mps-memory is too small for any client; give its unit, as in 10G".into());
        }
        Ok(())
    }
}
