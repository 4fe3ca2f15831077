//! Matrix products: 2MNK for each of the batch. Adding the bias counts only as executed.

use super::call::{Call, product, sum};
use super::shape::{OpClass, OpShape, unaligned};

pub fn shape(call: &Call) -> Option<OpShape> {
    let first = match call.name() {
        "mm" | "bmm" | "_int_mm" | "_scaled_mm" | "_scaled_mm_v2" => 0,
        "addmm" | "_addmm_activation" | "baddbmm" | "addbmm" => 1,
        _ => return None,
    };
    let (left, right) = (call.tensor(first)?, call.tensor(first + 1)?);
    let (batch, m, k, n) = match (&left.sizes[..], &right.sizes[..]) {
        (&[m, k], &[_, n]) => (1, m, k, n),
        (&[batch, m, k], &[_, _, n]) => (batch, m, k, n),
        _ => return None,
    };
    let result_element = match call.name() {
        "_int_mm" => Some(4),
        // The result's type is an argument, and is nearly always one of 16 bits.
        "_scaled_mm" | "_scaled_mm_v2" => Some(2),
        _ => left.element_bytes(),
    };
    let results = if call.name() == "addbmm" { 1 } else { batch };
    let written = result_element.and_then(|element| product(&[results, m, n, element]));
    let bytes = sum(call.inputs().iter().map(|input| input.bytes()).chain([written]));
    // Only the dimension that is contiguous in each matrix matters, and a product with a vector has no use for tiles.
    let rows = [if left.transposed { ("M", m) } else { ("K", k) }, if right.transposed { ("K", k) } else { ("N", n) }];
    let unaligned = unaligned(left, rows.into_iter().chain([("N", n)])).filter(|_| m.min(n).min(k) > 1);
    let flops = product(&[2, batch, m, n, k]);
    let executed_flops = sum([flops, product(&[first as u64, results, m, n])]);
    Some(OpShape { unaligned, executed_flops, ..OpShape::new(OpClass::Matrix, left, flops, bytes) })
}
