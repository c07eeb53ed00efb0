//! The loop of a compiler process.
