//! What the launcher says while the program is stuck.

use kerntap_analysis::Selection;
use kerntap_analysis::stats::{self, EndCause};

use crate::render::page::Page;
use crate::views::ending;

/// The lead of the summary screen, for a recording in progress. `width` is the terminal's.
///
/// `None` if no stream is stuck, and while the stuck ones only wait in collectives for a rank that is still at work.
pub fn stuck_alarm(selection: &Selection, width: Option<usize>) -> Option<String> {
    let ending = stats::ending(selection);
    // If a rank has faulted and lives on, that is why the others are stuck.
    let is_reported = matches!(ending.cause, Some(EndCause::GpuStuck | EndCause::GpuFault));
    if !is_reported || !ending.standstills.iter().any(|standstill| standstill.is_stuck) {
        return None;
    }
    let mut text = Vec::new();
    let mut page = Page { out: &mut text, width: width.unwrap_or(usize::MAX) };
    ending::write(selection.profile, &ending, None, &mut page).ok()?;
    Some(String::from_utf8_lossy(&text).trim_start().to_owned())
}
