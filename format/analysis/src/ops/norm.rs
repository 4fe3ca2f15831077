//! Norms and softmax, by a count for each element. The statistics that they write are too small to count.

use super::call::{Call, sum};
use super::shape::{OpClass, OpShape};

pub fn shape(call: &Call) -> Option<OpShape> {
    let forward = match call.name().trim_end_matches("_data").trim_end_matches("_backward") {
        "_native_batch_norm_legit_no_training" | "_batch_norm_no_update" => 4,
        // Without training, the statistics are given.
        "native_batch_norm" | "cudnn_batch_norm" | "_native_batch_norm_legit" if call.flag(5, 0) == Some(false) => 4,
        // Mean 1, variance 3, normalising 2, scale and shift 2.
        "native_batch_norm" | "cudnn_batch_norm" | "_native_batch_norm_legit" | "_batch_norm_with_update" => 8,
        "batch_norm" | "native_layer_norm" | "native_group_norm" => 8,
        // Square, sum, normalising, scale.
        "_fused_rms_norm" => 4,
        // Maximum, subtraction, exponential, sum, division.
        "_softmax" | "_safe_softmax" | "_log_softmax" => 5,
        _ => return None,
    };
    let each = if call.name().contains("_backward") { 2 * forward } else { forward };
    let operand = call.tensor(0)?;
    let bytes = sum(call.inputs().iter().map(|input| input.bytes()).chain([operand.bytes()]));
    Some(OpShape::new(OpClass::Norm, operand, operand.elements().and_then(|count| count.checked_mul(each)), bytes))
}
