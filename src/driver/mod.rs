//! Hands out tasks and records their results.
