//! Tells a tensor's size from its block's. PyTorch reports only blocks, and does not split one that would leave a
//! remainder of 1 MiB or less, so the blocks of a model can be several percent larger than its tensors.

use kerntap_trace::MemoryCategory;

use crate::blocks::Block;

/// Smaller tensors come from a pool whose blocks are always split.
const LARGE_BYTES: u64 = 1 << 20;
/// The largest remainder, and the rounding of every request.
const MAX_PADDING: u64 = LARGE_BYTES + 511;

/// `None` if the allocator would not give this block to such a tensor.
pub fn of_tensor(block_bytes: u64, tensor_bytes: u64) -> Option<u32> {
    let padding = block_bytes.checked_sub(tensor_bytes)?;
    (tensor_bytes > LARGE_BYTES && padding <= MAX_PADDING).then_some(padding as u32)
}

/// The size of a parameter is read from its storage. Gradients and optimizer state have the sizes of the parameters, so
/// theirs follow, provided that every large parameter has equally many of them and each fits.
pub fn infer<'a>(blocks: impl Iterator<Item = &'a mut Block>) {
    let (mut parameters, mut gradients, mut state) = (Vec::new(), Vec::new(), Vec::new());
    for block in blocks.filter(|block| block.bytes > LARGE_BYTES) {
        match block.category {
            MemoryCategory::Parameters => parameters.push(block.bytes - u64::from(block.padding)),
            MemoryCategory::Gradients => gradients.push(block),
            MemoryCategory::OptimizerState => state.push(block),
            _ => {}
        }
    }
    parameters.sort_unstable();
    for mut blocks in [gradients, state] {
        if parameters.is_empty() || !blocks.len().is_multiple_of(parameters.len()) {
            continue;
        }
        blocks.sort_by_key(|block| (block.bytes, block.allocated.number));
        let copies = blocks.len() / parameters.len();
        let paddings =
            blocks.iter().enumerate().map(|(index, block)| of_tensor(block.bytes, parameters[index / copies]));
        for (padding, block) in paddings.collect::<Option<Vec<_>>>().into_iter().flatten().zip(blocks) {
            block.padding = padding;
        }
    }
}
