//! The end of what a process printed.

const BYTES: usize = 2000;

#[derive(Default)]
pub struct Tail {
    bytes: Vec<u8>,
    is_cut: bool,
}

impl Tail {
    pub fn push(&mut self, more: &[u8]) {
        self.bytes.extend_from_slice(more);
        let excess = self.bytes.len().saturating_sub(BYTES);
        self.is_cut |= excess > 0;
        self.bytes.drain(..excess);
    }

    /// From the first whole line, if there is one.
    pub fn text(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        match text.trim_end().split_once('\n') {
            Some((_, whole_lines)) if self.is_cut => format!("...\n{whole_lines}"),
            _ => text.trim_end().into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_output_keeps_its_last_whole_lines() {
        let mut tail = Tail::default();
        (0..1000).for_each(|line| tail.push(format!("line {line}\n").as_bytes()));
        let text = tail.text();
        assert!(text.starts_with("...\nline ") && text.ends_with("line 999"), "{text}");
        assert!(text.len() <= BYTES + 4);
    }
}
