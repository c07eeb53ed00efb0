//! What is made of a journal: the summary, the status, exports and the HTML report.
//!
//! An `overview` folds an invocation's records, with their `usage`, `failures` and `duplicates`. `live`,
//! `summary` and `status` put it into words, with `evidence` and `bottleneck` for the judgements and
//! `text` and `terminal` for the form. `export` and `html` stream every result from the journal, on
//! the one clock of `course`.

mod bottleneck;
mod course;
mod duplicates;
mod evidence;
pub mod export;
mod failures;
pub mod html;
pub mod live;
mod overview;
pub mod status;
pub mod summary;
mod terminal;
pub mod text;
mod usage;

pub use overview::Overview;
pub use terminal::Palette;
