//! Stores a batch of rows column by column, and each column byte by byte, lowest bytes first.
//!
//! A training loop repeats its names and ids exactly and its times roughly. Kept apart, the first compress to almost
//! nothing, and only the noisy low bytes of the second remain.

use bincode::{Decode, Encode};

/// A row of `N` numbers. New columns go at the end, where an older trace reads as zero.
pub(crate) trait Row<const N: usize>: Copy + Default {
    fn split(&self, before: &Self) -> [u64; N];
    fn join(values: [u64; N], before: &Self) -> Option<Self>;
}

/// In one frame. It bounds what a few bytes can make a reader allocate.
pub(crate) const MAX_ROWS: usize = 1 << 16;
/// This many rows are unpacked at a time, so that their values stay in the first-level cache.
const BLOCK_ROWS: usize = 256;

#[derive(Encode, Decode)]
pub(crate) struct Columns {
    rows: u32,
    /// Each holds as many planes of `rows` bytes as its largest value needs.
    columns: Vec<Vec<u8>>,
}

impl Columns {
    pub(crate) fn pack<const N: usize, R: Row<N>>(rows: &[R]) -> Self {
        let mut before = R::default();
        let values: Vec<[u64; N]> = rows.iter().map(|row| row.split(&std::mem::replace(&mut before, *row))).collect();
        let column = |index: usize| {
            let bits = values.iter().fold(0, |bits, row| bits | row[index]);
            let planes = (u64::BITS - bits.leading_zeros()).div_ceil(8) as usize;
            let mut bytes = Vec::with_capacity(planes * values.len());
            for plane in 0..planes {
                bytes.extend(values.iter().map(|row| (row[index] >> (8 * plane)) as u8));
            }
            bytes
        };
        Self { rows: rows.len() as u32, columns: (0..N).map(column).collect() }
    }

    /// `None` if the batch is malformed.
    pub(crate) fn unpack<const N: usize, R: Row<N>>(&self) -> Option<Vec<R>> {
        let count = self.rows as usize;
        if !(1..=MAX_ROWS).contains(&count) {
            return None;
        }
        let columns = &self.columns[..N.min(self.columns.len())];
        if columns.iter().any(|column| column.len() % count != 0 || column.len() / count > size_of::<u64>()) {
            return None;
        }
        let mut rows = Vec::with_capacity(count);
        let (mut before, mut values) = (R::default(), [[0; BLOCK_ROWS]; N]);
        for start in (0..count).step_by(BLOCK_ROWS) {
            let block = start..count.min(start + BLOCK_ROWS);
            for (values, column) in values.iter_mut().zip(columns) {
                let mut planes = column.chunks_exact(count).map(|bytes| &bytes[block.clone()]).rev();
                values
                    .iter_mut()
                    .zip(planes.next().unwrap_or_default())
                    .for_each(|(value, byte)| *value = (*byte).into());
                for bytes in planes {
                    values.iter_mut().zip(bytes).for_each(|(value, byte)| *value = *value << 8 | u64::from(*byte));
                }
            }
            #[allow(clippy::needless_range_loop, reason = "the index selects a value of each column")]
            for row in 0..block.len().min(BLOCK_ROWS) {
                before = R::join(std::array::from_fn(|column| values[column][row]), &before)?;
                rows.push(before);
            }
        }
        Some(rows)
    }
}
