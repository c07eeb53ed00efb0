//! Keeps the latest binaries loaded.

use std::collections::VecDeque;
use std::rc::Rc;

use super::{Device, Fault};
use crate::backend::build::Artifact;
use crate::spec::Digest;
use crate::task::{Binary, Readings};

/// Enough for the finalists, which take turns.
const MOST_LOADED: usize = 32;

pub struct Loaded<D: Device> {
    pub program: D::Program,
    /// The compiler's.
    pub readings: Readings,
}

/// The most recently used comes first.
pub struct Programs<D: Device>(VecDeque<(Digest, Rc<Loaded<D>>)>);

impl<D: Device> Programs<D> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    pub fn load(&mut self, device: &mut D, binary: &Binary) -> Result<Rc<Loaded<D>>, Fault> {
        let known = self.0.iter().position(|(digest, _)| *digest == binary.digest);
        let loaded = match known.and_then(|at| self.0.remove(at)) {
            Some((_, loaded)) => loaded,
            None => {
                self.0.truncate(MOST_LOADED - 1);
                let artifact = Artifact::read(&binary.path).map_err(|error| {
                    Fault::Unable(format!("cannot read {}: {error}", binary.path.display()))
                })?;
                Rc::new(Loaded { program: device.load(&artifact)?, readings: artifact.readings })
            }
        };
        self.0.push_front((binary.digest, Rc::clone(&loaded)));
        Ok(loaded)
    }
}
