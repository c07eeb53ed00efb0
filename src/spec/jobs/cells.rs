//! The values of a table, packed into little more memory than their text.

use std::ops::Range;

use crate::spec::flaw::{Checked, Flaw};

/// Bytes that never occur in UTF-8. `END` follows each value. `JUMP` and two 7-bit bytes give the
/// column of a value that does not follow the previous column.
const END: u8 = 0xff;
const JUMP: u8 = 0xfe;

pub enum Cells {
    Rows(Rows),
    /// The values of each column. The rows are all their combinations; the last varies fastest.
    Product(Vec<Vec<Box<str>>>),
}

#[derive(Default)]
pub struct Rows {
    packed: Vec<u8>,
    /// For each row, where it starts in `packed` and in its file.
    starts: Vec<(u32, u32)>,
}

impl Rows {
    pub fn count(&self) -> usize {
        self.starts.len()
    }

    /// Takes the values that are not blank, each with its column, in the order of the columns.
    pub fn push<'a>(
        &mut self,
        values: impl Iterator<Item = (usize, &'a str)>,
        span: &Range<usize>,
    ) -> Checked<()> {
        self.starts.push((self.packed.len() as u32, span.start as u32));
        let mut next = 0;
        for (column, text) in values {
            check(text, span)?;
            let needed = text.len() + 4;
            if self.packed.capacity() - self.packed.len() < needed {
                // Doubling would ask for up to twice the size of the file.
                self.packed.reserve_exact(needed + self.packed.len() / 8);
            }
            if column != next {
                self.packed.extend([JUMP, (column >> 7) as u8, (column & 0x7f) as u8]);
            }
            self.packed.extend(text.as_bytes());
            self.packed.push(END);
            next = column + 1;
        }
        Ok(())
    }

    fn row(&self, at: usize) -> Vec<(usize, &str)> {
        let end = self.starts.get(at + 1).map_or(self.packed.len(), |&(start, _)| start as usize);
        let row = &self.packed[self.starts[at].0 as usize..end];
        let mut next = 0;
        let values = row.split_inclusive(|&byte| byte == END).map(|value| {
            let (column, text) = match &value[..value.len() - 1] {
                [JUMP, high, low, text @ ..] => (usize::from(*high) << 7 | usize::from(*low), text),
                text => (next, text),
            };
            next = column + 1;
            (column, str::from_utf8(text).unwrap_or_default())
        });
        values.collect()
    }
}

impl Cells {
    pub fn count(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.count(),
            Self::Product(columns) => columns.iter().map(Vec::len).product(),
        }
    }

    /// The values that are not blank, each with its column.
    pub fn row(&self, mut at: usize) -> Vec<(usize, &str)> {
        match self {
            Self::Rows(rows) => rows.row(at),
            Self::Product(columns) => {
                let mut row = vec![(0, ""); columns.len()];
                for (column, values) in columns.iter().enumerate().rev() {
                    row[column] = (column, &values[at % values.len()]);
                    at /= values.len();
                }
                row
            }
        }
    }

    /// Where the row starts in its file, if it is written out there.
    pub fn place(&self, at: usize) -> Option<usize> {
        match self {
            Self::Rows(rows) => Some(rows.starts[at].1 as usize),
            Self::Product(_) => None,
        }
    }
}

/// Refuses a value that no program can be given.
pub fn check(text: &str, span: &Range<usize>) -> Checked<()> {
    let cause = if text.len() > super::LONGEST_LINE {
        "a value is longer than the 128 KiB that a program can be given"
    } else if text.contains('\0') {
        "a value holds a NUL character"
    } else {
        return Ok(());
    };
    Err(Flaw::new(span.clone(), cause))
}
