//! MPS and green contexts on a real GPU.
