//! Pointwise ops: 1 for each element of the result, whatever the function, and 0 for a copy or a fill.

use super::call::{Call, Tensor, Value, product, sum};
use super::shape::{OpClass, OpShape};

/// Their gradients, named with `_backward`, count the same.
const ARITHMETIC: &str = "
    abs acos acosh add addcdiv addcmul asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil
    celu clamp clamp_max clamp_min clip cos cosh div elu erf erfc erfinv exp exp2 expm1 floor floor_divide fmod frac
    gelu hardsigmoid hardswish hardtanh leaky_relu lerp log log10 log1p log2 logit masked_fill maximum minimum mish mul
    nan_to_num native_dropout neg pow reciprocal relu relu6 remainder round rsqrt rsub selu sgn sigmoid sign silu sin
    sinh softplus sqrt square sub tan tanh threshold true_divide trunc where _prelu_kernel";
const PREDICATES: &str = "eq ge gt isfinite isinf isnan le logical_and logical_not logical_or logical_xor lt ne";

/// The bytes of an element, by PyTorch's number for its type. The numbers are fixed by the format of saved models.
const ELEMENT_BYTES: [u64; 16] = [1, 1, 2, 4, 8, 2, 4, 8, 4, 8, 16, 1, 1, 1, 4, 2];

pub fn shape(call: &Call) -> Option<OpShape> {
    let (name, inputs) = (call.name().trim_end_matches("_backward"), call.inputs());
    let among = |names: &str| names.split_whitespace().any(|known| known == name);
    // As in type promotion, a scalar or a mask does not decide the result's type.
    let weight = |input: &&&Tensor| (!input.sizes.is_empty(), input.dtype.contains("float"), input.element_bytes());
    let widest = *inputs.iter().rev().max_by_key(weight)?;
    let (operand, each, read, element) = match name {
        "fill" | "zero" | "copy" => (inputs[0], 0, &inputs[1..], inputs[0].element_bytes()),
        "clone" => (widest, 0, &inputs[..], widest.element_bytes()),
        "_to_copy" => (widest, 0, &inputs[..], cast_element(call, widest)),
        _ if among(ARITHMETIC) => (widest, 1, &inputs[..], widest.element_bytes()),
        _ if among(PREDICATES) => (widest, 1, &inputs[..], Some(1)),
        _ => return None,
    };
    let elements = broadcast(&inputs);
    let written = elements.zip(element).and_then(|(elements, element)| elements.checked_mul(element));
    let bytes = sum(read.iter().map(|input| input.bytes()).chain([written]));
    Some(OpShape::new(OpClass::Pointwise, operand, elements.map(|elements| elements * each), bytes))
}

fn cast_element(call: &Call, source: &Tensor) -> Option<u64> {
    match call.arguments.get(1)? {
        Value::Int(dtype) => ELEMENT_BYTES.get(usize::try_from(*dtype).ok()?).copied(),
        _ => source.element_bytes(),
    }
}

/// The number of elements that the inputs broadcast to.
fn broadcast(inputs: &[&Tensor]) -> Option<u64> {
    let mut sizes = vec![1; inputs.iter().map(|input| input.sizes.len()).max()?];
    for input in inputs {
        for (size, own) in sizes.iter_mut().zip(input.sizes.iter().rev()).filter(|(_, own)| **own != 1) {
            *size = *own;
        }
    }
    product(&sizes)
}
