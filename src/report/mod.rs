//! What is made of a journal: the summary, the status, exports and the HTML report.

mod bottleneck;
mod course;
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
