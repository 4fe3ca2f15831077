//! A [script](crate::records) of NVTX schemas, payloads and ranges, as NCCL and XLA give them. Only the views that read
//! payloads are rendered, which makes a run much shorter than one of `records`.

use kerntap_analysis::{Filter, Selection, stats};
use kerntap_report::VIEWS;

use crate::{records, show};

/// Whether a payload gave some kernel a size or a line.
pub fn run(input: &[u8]) -> bool {
    // A script cannot have these inside a text, and XLA's strings are full of them.
    let script = records::build_with(input, |byte| match byte {
        b'\'' => b'"',
        b'|' => b'\n',
        other => other,
    });
    let Some(profile) = show::load(&script) else { return false };
    let selection = Selection::new(&profile, &Filter::default());
    for view in VIEWS.iter().filter(|view| ["collectives", "layers", "lines"].contains(&view.name)) {
        show::view(&selection, view, show::LOOKS[0]);
    }
    selection.has_lines() || stats::collectives(&selection).iter().any(|row| row.bytes.is_some())
}
