//! Turns a recipe into a binary.

mod artifact;

pub use artifact::Artifact;
