//! Decides whether a recording has the records that a quantity needs.

use kerntap_trace::ApiClass;

use super::quantity::{Quantity, Unknown};
use crate::profile::timeline::GpuEvent;
use crate::selection::Part;
use crate::{GpuOpKind, NoteId, Process, Selection};

/// Checks what applies to every quantity.
pub fn check_recording(selection: &Selection) -> Result<(), Unknown> {
    let health = &selection.profile.health;
    let has_note = |id| health.notes.iter().any(|note| note.is(id));
    let mut working = selection.parts.iter().map(|part| part.process).filter(|process| process.has_gpu_work());
    let has_gpu_work = working.clone().next().is_some();
    let file_notes = [NoteId::Damaged, NoteId::WriteFailed, NoteId::RecorderFailed, NoteId::NotImported];
    // A killed helper that never used the GPU makes a recording incomplete too, but loses nothing that is counted.
    let is_cut = !health.complete && (file_notes.into_iter().any(has_note) || working.any(|process| !process.complete));
    if is_cut || health.dropped > 0 || has_note(NoteId::CuptiYielded) {
        return Err(Unknown::LostRecords);
    }
    if has_gpu_work { Ok(()) } else { Err(Unknown::NoGpuWork) }
}

/// Checks one process that is counted, step by step or whole.
pub fn check_process(selection: &Selection, part: &Part, quantity: Quantity, by_step: bool) -> Result<(), Unknown> {
    let process = part.process;
    let copy_bytes = |job| if let GpuOpKind::Copy { bytes, .. } = job { Some(bytes) } else { None };
    // A copy belongs to the step that has its call.
    let is_unplaced = |op: &GpuEvent| op.call == GpuEvent::NO_CALL && copy_bytes(process.work(op).job).is_some();
    let lacks_copy_sizes = || process.is_imported && process.works.iter().any(|work| copy_bytes(work.job) == Some(0));
    let filters_totals = !by_step && part.is_narrowed() && !part.has_step_filter() && !process.unlisted.is_empty();
    match quantity {
        Quantity::Syncs | Quantity::BytesCopied if selection.filter.kernels.is_some() => Err(Unknown::KernelFilter),
        Quantity::Syncs | Quantity::BytesCopied if process.has_only_launches() => Err(Unknown::OldSample),
        Quantity::Syncs if lacks_calls(process) => Err(Unknown::NoCalls),
        Quantity::BytesCopied if by_step && lacks_calls(process) && process.ops.iter().any(is_unplaced) => {
            Err(Unknown::NoCalls)
        }
        Quantity::BytesCopied if lacks_copy_sizes() => Err(Unknown::NoCopySizes),
        Quantity::Launches | Quantity::Syncs if filters_totals => Err(Unknown::UnlistedCalls),
        _ => Ok(()),
    }
}

/// A trace does not store which `--api` it was recorded with. One call that is not a launch, such as an allocation,
/// shows that synchronizations would have been recorded too.
fn lacks_calls(process: &Process) -> bool {
    let is_other = |class| !matches!(class, ApiClass::Launch | ApiClass::GraphLaunch);
    let mut made = process.calls.iter().filter(|call| process.was_made(call));
    !process.has_sampled_calls && !made.any(|call| process.caller(call).class.is_some_and(is_other))
}
