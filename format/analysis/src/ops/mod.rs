//! What one call of a PyTorch op computes and moves, from its recorded arguments.

mod attention;
mod call;
mod convolution;
mod integrated;
mod matrix;
mod norm;
mod peak;
mod pointwise;
mod shape;
#[cfg(test)]
mod tests;

pub(crate) use integrated::is_integrated;
pub use peak::{has_tensor_cores, peak_bytes, peak_flops, tensor_speedup};

use call::Call;
pub use shape::{OpClass, OpShape};

/// Each gives `None` for an op of another class, or for arguments that do not fit the op.
const FORMULAS: [fn(&Call) -> Option<OpShape>; 5] =
    [matrix::shape, convolution::shape, attention::shape, norm::shape, pointwise::shape];

impl OpShape {
    /// `None` if the text is not a description. A figure that is unknown or overflows is `None` by itself.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let call = Call::parse(text)?;
        let shape = FORMULAS.iter().find_map(|formula| formula(&call)).unwrap_or_else(|| Self {
            dtype: call.tensors().next().map(|tensor| tensor.dtype.to_owned()),
            ..Self::default()
        });
        let shapes = call.tensors().map(|tensor| tensor.sizes.clone()).collect();
        Some(Self { op: call.op.to_owned(), shapes, ..shape })
    }
}
