//! The journal, and what `status`, `report` and `export` make of it.

mod browser;
mod exports;
mod headers;
mod manual;
mod page;
mod runs;
mod status;
mod story;
