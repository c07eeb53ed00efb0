//! Whole runs: resuming, budgets, signals and finalists.
