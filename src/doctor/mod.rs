//! Checks the machine, and measures what sharing a GPU costs.
