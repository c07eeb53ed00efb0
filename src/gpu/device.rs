//! What is known about one GPU.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// Its entry in the allocation's list.
    pub name: String,
    /// Its index in PCI order among the GPUs that we may open. `None` for a MIG instance, or
    /// without NVML.
    #[serde(skip)]
    pub index: Option<usize>,
    /// `GPU-...` or `MIG-...`, in full. Known only with NVIDIA's driver, as is `arch`.
    pub uuid: Option<String>,
    pub model: String,
    /// Such as `sm_90`.
    pub arch: Option<String>,
    /// In bytes.
    pub memory: Option<u64>,
    pub pci_address: Option<String>,
    /// Its compute mode admits one process at a time.
    pub exclusive: bool,
}

impl Gpu {
    /// A GPU of which only the name is known.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), model: "GPU".into(), ..Self::default() }
    }

    /// A name that does not depend on how devices are numbered.
    pub fn identity(&self) -> &str {
        self.uuid.as_deref().unwrap_or(&self.name)
    }

    /// The name that clients of this GPU's private MPS daemon use for it. The daemon numbers it 0,
    /// but for a client that fails to attach, 0 is the node's first GPU. Some programs accept only
    /// numbers, so 0 is used if both meanings are the same GPU, and the UUID otherwise.
    pub fn name_under_own_daemon(&self) -> &str {
        if self.index == Some(0) { "0" } else { self.identity() }
    }
}
