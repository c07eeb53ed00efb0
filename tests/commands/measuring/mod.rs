//! Arguments, verification and timing.
