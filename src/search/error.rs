//! What can be wrong with a choice of strategy.

#[derive(Debug, thiserror::Error)]
pub enum SearchError {
    #[error("unknown strategy `{name}`{}\nThe strategies are: {}", guess(name, known), known.join(", "))]
    UnknownStrategy { name: String, known: Vec<&'static str> },
    #[error("{strategy} has no option `{name}`{}\nIts options are: {}", guess(name, known), known.join(", "))]
    UnknownOption { strategy: &'static str, name: String, known: Vec<&'static str> },
    #[error("option `{name}` of {strategy} is {found}, but must be {expected}")]
    BadOption { strategy: &'static str, name: &'static str, found: String, expected: String },
}

fn guess(name: &str, known: &[&str]) -> String {
    let nearest = crate::expr::nearest(name, known.iter().copied());
    nearest.map(|nearest| format!("; did you mean `{nearest}`?")).unwrap_or_default()
}
