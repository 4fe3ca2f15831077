//! Convolutions: 2 for each weight at each position of the output, or of the input if transposed. The bias is not
//! counted. Each of the two gradients costs as much again.

use super::call::{Call, Tensor, product, sum};
use super::shape::{OpClass, OpShape, unaligned};

/// So few channels are an image's, which the program cannot choose and cuDNN has kernels for.
const IMAGE_CHANNELS: u64 = 4;

pub fn shape(call: &Call) -> Option<OpShape> {
    // The backward op has the output's gradient first, and then the same arguments.
    let first = match call.name() {
        "convolution" | "_convolution" => 0,
        "convolution_backward" => 1,
        _ => return None,
    };
    let (input, weight) = (call.tensor(first)?, call.tensor(first + 1)?);
    let (transposed, groups) = (call.flag(first + 6, 0)?, call.size(first + 8, 0)?);
    let (&[batch, channels_in, ref extent_in @ ..], &[filters, filter_depth, ref kernel @ ..]) =
        (&input.sizes[..], &weight.sizes[..])
    else {
        return None;
    };
    let channels_out = if transposed { filter_depth.checked_mul(groups)? } else { filters };
    let extent_out = (0..extent_in.len()).map(|axis| {
        let [stride, padding, dilation, extra] = [3, 4, 5, 7].map(|index| call.size(first + index, axis));
        let reach = kernel.get(axis)?.checked_sub(1)?.checked_mul(dilation?)?.checked_add(1)?;
        let padding = padding?.checked_mul(2)?;
        if transposed {
            sum([extent_in[axis].checked_sub(1)?.checked_mul(stride?), Some(reach), extra])?.checked_sub(padding)
        } else {
            extent_in[axis].checked_add(padding)?.checked_sub(reach)?.checked_div(stride?)?.checked_add(1)
        }
    });
    let positions_out = product(&extent_out.collect::<Option<Vec<_>>>()?)?;
    let positions = if transposed { product(extent_in)? } else { positions_out };
    let (weights, element) = (weight.elements()?, input.element_bytes());
    let passes = |count: u64| product(&[2, batch, positions, weights, count]);
    let elements = |sizes: &[u64]| product(sizes)?.checked_mul(element?);
    let output = elements(&[batch, channels_out, positions_out]);

    let (flops, executed_flops, bytes) = if first == 0 {
        let bias = call.tensor(2).map_or(Some(0), Tensor::bytes);
        (passes(1), passes(1), sum([input.bytes(), weight.bytes(), bias, output]))
    } else {
        let [of_input, of_weight, of_bias] = [call.flag(10, 0)?, call.flag(10, 1)?, call.flag(10, 2)?].map(u64::from);
        // Either gradient reads one of the input and the weight, and writes the other's.
        let both = sum([input.bytes(), weight.bytes()]).and_then(|both| both.checked_mul(of_input + of_weight));
        let bytes = sum([output, both, elements(&[of_bias, channels_out])]);
        (passes(of_input + of_weight * groups), passes(of_input + of_weight), bytes)
    };
    let depthwise = groups > 1 && groups == channels_in;
    let channels = [("input channels", channels_in), ("output channels", channels_out)];
    let unaligned = unaligned(input, channels.into_iter().filter(|(_, count)| !depthwise && *count > IMAGE_CHANNELS));
    Some(OpShape { executed_flops, depthwise, unaligned, ..OpShape::new(OpClass::Convolution, input, flops, bytes) })
}
