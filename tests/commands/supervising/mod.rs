//! Sub-jobs, commands, MPS, and children that crash or hang.
