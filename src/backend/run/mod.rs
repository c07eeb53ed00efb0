//! Verifies and times a binary, on any device.
