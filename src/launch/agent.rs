//! The agent's interface, until the agent is built.
#![allow(dead_code)]

pub struct AgentSettings {
    pub addresses: Vec<String>,
    pub key: crate::protocol::Key,
    pub node: String,
    pub ranks: Vec<u32>,
    pub share: crate::gpu::Share,
    pub connect_timeout: std::time::Duration,
    pub cache_dir: Option<std::path::PathBuf>,
}

pub enum AgentEnd {
    Stopped,
    Signalled,
}

#[derive(Debug, thiserror::Error)]
#[error("the agent is not built yet")]
pub struct AgentError;

pub fn run(_: AgentSettings) -> Result<AgentEnd, AgentError> {
    Err(AgentError)
}
