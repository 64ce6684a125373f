//! Counts something for each IP address.

use std::{collections::HashMap, net::IpAddr};

#[derive(Debug, Default)]
pub(crate) struct AddressCounts {
    total: usize,
    by_address: HashMap<IpAddr, usize>,
}

impl AddressCounts {
    pub(crate) fn total(&self) -> usize {
        self.total
    }

    pub(crate) fn of(&self, address: IpAddr) -> usize {
        self.by_address.get(&address).copied().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, address: IpAddr) {
        self.total += 1;
        *self.by_address.entry(address).or_default() += 1;
    }

    /// Undoes one [`Self::add`].
    pub(crate) fn remove(&mut self, address: IpAddr) {
        self.total -= 1;
        match self.of(address) {
            1 => self.by_address.remove(&address),
            count => self.by_address.insert(address, count - 1),
        };
    }
}
