//! The back end of a spec that runs a program. It has no kernel to compile or launch.

use super::build::{BuildError, Compiler};
use super::interface::{Backend, DeviceIdentity, model_of};
use super::request::Setup;
use super::run::{Fault, TrialRunner};
use crate::gpu::Gpu;
use crate::process::Environment;
use crate::task::Target;

pub struct Command;

impl Backend for Command {
    fn compiler(&self) -> Result<Box<dyn Compiler>, BuildError> {
        Err(BuildError::Unable("a command has no kernel to compile".into()))
    }

    fn identify(&self, gpu: Option<&Gpu>, _: &Environment) -> Result<DeviceIdentity, String> {
        let model = model_of(gpu);
        Ok(DeviceIdentity { target: Target(model.clone()), model, warning: None })
    }

    fn offline_target(&self, _: Option<&str>) -> Result<Target, String> {
        Err("a command's build step is not cached".into())
    }

    fn open(&self, _: Setup) -> Result<Box<dyn TrialRunner>, Fault> {
        Err(Fault::Unable("a command has no kernel to run".into()))
    }
}
