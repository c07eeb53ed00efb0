//! The supervisor on a pretend clock.
