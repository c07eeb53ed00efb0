//! Iterates over a space in a fixed order. Each step is short, even in a very sparse space.

use super::unlisted::{Advance, Cursor};
use super::{Group, Space};
use crate::task::Config;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum SweepState {
    #[default]
    Unfinished,
    /// It has given every valid configuration.
    Complete,
    /// The space is too large to go through, and no more were found for a long time.
    GaveUp,
}

#[derive(Default)]
pub struct Sweep {
    config: Config,
    /// A position in each group that has been entered, outermost first.
    cursors: Vec<Cursor>,
    /// The work since the last valid configuration.
    fruitless: u64,
    state: SweepState,
}

impl Sweep {
    pub fn state(&self) -> SweepState {
        self.state
    }

    /// The next configuration. After `None`, call again if the state is still `Unfinished`. That
    /// happens only in a space that is not listed.
    pub fn advance(&mut self, space: &Space) -> Option<Config> {
        if self.state != SweepState::Unfinished {
            return None;
        }
        if self.cursors.is_empty() {
            self.config = space.blank();
            self.cursors.push(Cursor::default());
        }
        let mut work = 0;
        while let Some(at) = self.cursors.len().checked_sub(1) {
            let (cursor, config) = (&mut self.cursors[at], &mut self.config);
            let advance = match space.groups.get(at) {
                Some(Group::Unlisted(group)) => {
                    let advance = group.advance(config, cursor, &mut work);
                    if advance == Advance::Paused {
                        self.fruitless += work;
                        if self.fruitless > group.patience() {
                            self.state = SweepState::GaveUp;
                        }
                        return None;
                    }
                    advance
                }
                Some(Group::Listed(diagram)) if cursor.next < diagram.count() => {
                    diagram.unrank(cursor.next, config);
                    cursor.next += 1;
                    Advance::Moved
                }
                // Every group has its values, so the configuration is complete.
                None if cursor.next == 0 => {
                    (cursor.next, self.fruitless) = (1, 0);
                    return Some(config.clone());
                }
                _ => Advance::End,
            };
            match advance {
                Advance::Moved => self.cursors.push(Cursor::default()),
                _ => drop(self.cursors.pop()),
            }
        }
        self.state = SweepState::Complete;
        None
    }
}
