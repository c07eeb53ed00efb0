//! Turns a recipe into a binary.
