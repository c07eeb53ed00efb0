//! The Python-like expression language of specs.

mod value;

pub use value::Value;
