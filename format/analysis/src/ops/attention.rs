//! Fused attention: two matrix products forward and five backward. Softmax is not counted, nor what a mask saves.

use super::call::{Call, product, sum};
use super::shape::{OpClass, OpShape, unaligned};

pub fn shape(call: &Call) -> Option<OpShape> {
    let backward = call.name().ends_with("_backward");
    let heads_first = match call.name().trim_end_matches("_backward").trim_end_matches("_forward") {
        "_scaled_dot_product_flash_attention"
        | "_scaled_dot_product_flash_attention_for_cpu"
        | "_scaled_dot_product_efficient_attention"
        | "_scaled_dot_product_cudnn_attention" => true,
        "_flash_attention" | "_efficient_attention" => false,
        _ => return None,
    };
    let first = usize::from(backward);
    let (query, key, value) = (call.tensor(first)?, call.tensor(first + 1)?, call.tensor(first + 2)?);
    // The lengths of packed sequences are in a tensor's data, which is not recorded.
    let packed = !heads_first && call.tensors().any(|tensor| tensor.dtype == "int32");
    let (&[batch, query_1, query_2, depth], &[_, key_1, key_2, _], &[.., value_depth], false) =
        (&query.sizes[..], &key.sizes[..], &value.sizes[..], packed)
    else {
        return Some(OpShape::new(OpClass::Attention, query, None, None));
    };
    let keys = if heads_first { key_2 } else { key_1 };
    let (key_products, value_products) = if backward { (3, 2) } else { (1, 1) };
    let products = |count, depth| product(&[2, count, batch, query_1, query_2, keys, depth]);
    let flops = sum([products(key_products, depth), products(value_products, value_depth)]);
    let written = if backward {
        sum([query.bytes(), key.bytes(), value.bytes()])
    } else {
        query.element_bytes().and_then(|element| product(&[batch, query_1, query_2, value_depth, element]))
    };
    let bytes = sum(call.tensors().map(|input| input.bytes()).chain([written]));
    let unaligned = unaligned(query, [("head size", depth), ("head size", value_depth)]);
    Some(OpShape { unaligned, ..OpShape::new(OpClass::Attention, query, flops, bytes) })
}
