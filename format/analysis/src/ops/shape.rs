//! The class and the figures of one call of a PyTorch op.

use super::call::Tensor;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum OpClass {
    Matrix,
    Convolution,
    Attention,
    Norm,
    Pointwise,
    #[default]
    Other,
}

impl OpClass {
    pub(crate) fn multiplies_matrices(self) -> bool {
        matches!(self, Self::Matrix | Self::Convolution | Self::Attention)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OpShape {
    /// Such as `aten::addmm`.
    pub op: String,
    pub(crate) class: OpClass,
    /// Of the tensor arguments, in order.
    pub shapes: Vec<Vec<u64>>,
    /// Of the main operand, as PyTorch names it.
    pub dtype: Option<String>,
    /// For one call. Matrix products, convolutions and attention count as in `torch.utils.flop_counter`.
    pub flops: Option<u64>,
    /// The figure to take a rate from. It differs in the bias of a matrix product, which `flop_counter` leaves out,
    /// and in the weight gradient of a grouped convolution, which it counts once for each group.
    pub executed_flops: Option<u64>,
    /// For one call: each input read once, and each output written once.
    pub bytes: Option<u64>,
    pub(crate) depthwise: bool,
    pub(crate) unaligned: Option<Unaligned>,
}

/// A dimension's name, its value, and the multiple that tensor cores want.
pub type Unaligned = (&'static str, u64, u64);

impl OpShape {
    pub(super) fn new(class: OpClass, operand: &Tensor, flops: Option<u64>, bytes: Option<u64>) -> Self {
        Self { class, dtype: Some(operand.dtype.to_owned()), flops, executed_flops: flops, bytes, ..Self::default() }
    }
}

/// The first dimension that does not fill whole rows of 16 bytes, which tensor cores load.
pub(super) fn unaligned(
    operand: &Tensor,
    dimensions: impl IntoIterator<Item = (&'static str, u64)>,
) -> Option<Unaligned> {
    let multiple = 16 / operand.element_bytes()?;
    let (name, value) = dimensions.into_iter().find(|(_, value)| !value.is_multiple_of(multiple))?;
    Some((name, value, multiple))
}
