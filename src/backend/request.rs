//! What compilers and runners are asked to do, decoded from the agent's messages.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::protocol::child::{ChildSetup, DeviceFacts, WorkRequest};
use crate::spec::{Recipe, Spec};
use crate::task::{Binary, Config, Effort, Target, Trial, Work};

/// The parameter that confines a kernel to a part of the SMs.
pub const SM_PERCENTAGE: &str = "cuda_sm_percentage";

/// The spec, and the fields of the same names in `ChildSetup`.
#[derive(Debug, Clone)]
pub struct Setup {
    pub spec: Arc<Spec>,
    pub source_dir: PathBuf,
    pub data_files: Vec<PathBuf>,
    pub scratch_dir: PathBuf,
    pub uuid: Option<String>,
    pub partition: Option<(u32, u32)>,
    pub has_neighbours: bool,
}

impl Setup {
    pub fn decode(setup: ChildSetup) -> io::Result<Self> {
        let ChildSetup {
            source_dir, data_files, scratch_dir, uuid, partition, has_neighbours, ..
        } = setup;
        let spec = setup.context.decode::<Option<_>>()?.ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { spec, source_dir, data_files, scratch_dir, uuid, partition, has_neighbours })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BuildRequest {
    pub recipe: Recipe,
    pub target: Target,
}

#[derive(Debug, Clone)]
pub struct RunRequest {
    pub trial: Trial,
    pub binary: Binary,
    /// The reference, and the configuration that it was built with.
    pub reference: Option<(Binary, Config)>,
}

impl RunRequest {
    pub fn decode(request: WorkRequest) -> io::Result<Self> {
        let (Work::Trial(mut trial), Some(binary)) =
            (request.payload.decode::<Work>()?, request.binary)
        else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        if let Effort::Screen { best_time, .. } = &mut trial.effort {
            *best_time = best_time.iter().copied().chain(request.best_time).reduce(f64::min);
        }
        let reference = match request.reference {
            Some((binary, label)) => Some((binary, label.decode()?)),
            None => None,
        };
        Ok(Self { trial, binary, reference })
    }
}

impl DeviceFacts {
    /// The SMs that a configuration is granted.
    pub fn sm_count_for(&self, spec: &Spec, config: &Config) -> Option<u32> {
        let grant = self.sm_grants.iter().find(|(percentage, _)| {
            config.values(&spec.parameters).any(|(name, value)| {
                name == SM_PERCENTAGE && value.as_f64() == Some(f64::from(*percentage))
            })
        });
        grant.map(|&(_, sm_count)| sm_count).or(self.sm_count)
    }
}
