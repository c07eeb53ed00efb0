//! Shows a run while it goes on, and how it ended.
