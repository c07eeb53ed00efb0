//! Limits the number of busy compilers after one was killed for lack of memory.

/// After this many builds without a kill, one more compiler may run.
const BUILDS_TO_RECOVER: u32 = 50;

#[derive(Default)]
pub struct Throttle {
    /// The most compilers that may be busy. None allows all.
    pub limit: Option<usize>,
    builds_since_change: u32,
}

impl Throttle {
    pub fn allows(&self, compilers: usize) -> bool {
        self.limit.is_none_or(|limit| compilers <= limit)
    }

    /// A compiler was killed while this many were busy. Returns the new limit.
    pub fn lower(&mut self, busy: usize) -> usize {
        self.builds_since_change = 0;
        let limit = (busy / 2).min(self.limit.unwrap_or(usize::MAX));
        *self.limit.insert(limit)
    }

    /// A build that does not fit even alone says nothing about how many others fit.
    pub fn note_build(&mut self, was_too_large: bool) {
        if was_too_large {
            self.limit = None;
        }
        self.builds_since_change += 1;
        if self.builds_since_change >= BUILDS_TO_RECOVER {
            *self = Self { limit: self.limit.map(|limit| limit + 1), builds_since_change: 0 };
        }
    }
}
