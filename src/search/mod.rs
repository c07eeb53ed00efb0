//! Chooses the configurations to evaluate.
