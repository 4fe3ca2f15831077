//! Follows the references to memory from `cuMemCreate`, so that it can be booked like any other block.

use std::collections::BTreeMap;

use foldhash::HashMap;

/// No real address is this high.
const FIRST_ADDRESS: u64 = 1 << 63;
/// PyTorch's expandable segments take one handle for each 2 or 20 MB.
const MAX_HANDLES: usize = 1 << 20;

#[derive(Default)]
pub struct Handles {
    /// The made-up address of each handle's block, and how many references and mappings keep it alive.
    live: HashMap<u64, (u64, u32)>,
    /// The handle that is mapped at each address.
    mappings: BTreeMap<u64, u64>,
    given_bytes: u64,
}

impl Handles {
    /// Returns the address to book the block under.
    pub fn create(&mut self, handle: u64, bytes: u64) -> Option<u64> {
        if self.live.len() >= MAX_HANDLES {
            return None;
        }
        let address = FIRST_ADDRESS | self.given_bytes;
        self.given_bytes = self.given_bytes.wrapping_add(bytes);
        self.live.insert(handle, (address, 1));
        Some(address)
    }

    /// Returns false for a handle that was imported from another process, or is in host memory.
    pub fn retain(&mut self, handle: u64) -> bool {
        let Some((_, references)) = self.live.get_mut(&handle) else { return false };
        *references = references.saturating_add(1);
        true
    }

    /// Returns the block's address if this was its last reference.
    pub fn release(&mut self, handle: u64) -> Option<u64> {
        let (_, references) = self.live.get_mut(&handle)?;
        *references -= 1;
        if *references > 0 {
            return None;
        }
        self.live.remove(&handle).map(|(address, _)| address)
    }

    pub fn map(&mut self, address: u64, handle: u64) {
        if self.mappings.len() < MAX_HANDLES && self.retain(handle) {
            self.mappings.insert(address, handle);
        }
    }

    /// Returns the addresses of the blocks that this frees.
    pub fn unmap(&mut self, address: u64, bytes: u64) -> Vec<u64> {
        let unmapped: Vec<_> = self.mappings.extract_if(address..address.saturating_add(bytes), |_, _| true).collect();
        unmapped.into_iter().filter_map(|(_, handle)| self.release(handle)).collect()
    }
}
