/// The size that a page should have. A larger reply would delay the heartbeat on its connection.
const TARGET_BYTES: usize = 1 << 20;
const FIRST_ENTRIES: usize = 64;
const GROWTH: usize = 8;

/// How many entries to ask for next. Neither store can limit a reply by bytes, so the number
/// follows the size of the entries seen last.
#[derive(Debug)]
pub struct PageSize {
    entries: usize,
    most: usize,
}

impl PageSize {
    /// A size that starts small and never exceeds `most`.
    pub fn up_to(most: usize) -> Self {
        Self { entries: FIRST_ENTRIES.min(most), most }
    }

    /// The number of entries, which is at least one.
    pub fn get(&self) -> usize {
        self.entries
    }

    /// Adapts to a page of this many entries and bytes.
    pub fn observe(&mut self, entries: usize, bytes: usize) {
        let fitting = TARGET_BYTES * entries / bytes.max(1);
        self.entries = fitting.clamp(1, self.most.min(self.entries * GROWTH));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_grow_over_small_entries_and_shrink_over_large_ones() {
        let mut size = PageSize::up_to(1000);
        let mut after = |entry_bytes: usize| {
            size.observe(size.get(), size.get() * entry_bytes);
            size.get()
        };
        assert_eq!([100, 100, 512 << 10, 4 << 20, 100].map(&mut after), [512, 1000, 2, 1, 8]);
    }
}
