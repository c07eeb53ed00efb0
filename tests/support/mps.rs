//! A stand-in for the MPS control program.
