//! The valid configurations of a problem.
