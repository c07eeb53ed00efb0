//! What a run's journal says, for people and for other tools.
