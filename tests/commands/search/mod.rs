//! Strategies, spaces and recordings.
