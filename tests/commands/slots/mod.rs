//! Slot plans and the machine check.
