//! Decides this process's role in a run, and starts it.
