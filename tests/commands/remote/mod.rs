//! Agents that join over the network.
