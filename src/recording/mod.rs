//! Finished runs, ours and other tools', read for replay and as priors.
