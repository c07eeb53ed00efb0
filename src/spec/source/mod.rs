//! Reads C-like source as text, with no compiler and whatever macros it is given.
//!
//! `scan` finds one file's words and includes, `gather` follows those to the user's headers, and
//! `embedded` finds the files that it embeds. `outline` finds the functions, for drafts and lints.

pub mod embedded;
pub mod gather;
pub mod outline;
pub mod scan;
