//! The report as one web page: its style, its script, and its data in three compressed blocks.

mod charts;
mod descriptions;
mod events;
mod memory;
mod overview;
mod pack;
mod tables;
mod texts;
mod timeline;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kerntap_analysis::Selection;
use serde_json::json;
use sha2::{Digest, Sha256};

use pack::pack;
use texts::Texts;

/// The timeline is cut short so that the page stays below this.
const MAX_PAGE_BYTES: usize = 20_000_000;
/// For the markup around the style, the script and the data.
const MARKUP_BYTES: usize = 20_000;

/// A page names its maker within so many bytes.
const PAGE_START_BYTES: u64 = 4096;

const STYLE: &str = include_str!("page/style.css");
const BODY: &str = include_str!("page/body.html");
/// Each comes after those that it imports.
const MODULES: &[&str] = &[
    include_str!("page/dom.js"),
    include_str!("page/units.js"),
    include_str!("page/data.js"),
    include_str!("page/theme.js"),
    include_str!("page/overview.js"),
    include_str!("page/steps.js"),
    include_str!("page/flame-tree.js"),
    include_str!("page/flame.js"),
    include_str!("page/memory-bands.js"),
    include_str!("page/memory-flame.js"),
    include_str!("page/events.js"),
    include_str!("page/timeline-memory.js"),
    include_str!("page/timeline-paint.js"),
    include_str!("page/timeline-details.js"),
    include_str!("page/timeline.js"),
    include_str!("page/timeline-input.js"),
    include_str!("page/table.js"),
    include_str!("page/tabs.js"),
    include_str!("page/stalls.js"),
    include_str!("page/roofline.js"),
    include_str!("page/main.js"),
];

/// `source` is how the trace is named.
pub fn write(selection: &Selection, source: &str, out: &mut dyn Write) -> io::Result<()> {
    let mut texts = Texts::default();
    let views = tables::views(selection, &mut texts);
    let mut report = json!({
        "overview": overview::describe(selection, source),
        "host": tables::host(selection, &mut texts),
        "steps": charts::steps(selection),
        "flame": charts::flame(selection, &mut texts),
        "memory": memory::peak(selection, &mut texts),
        "stalls": charts::stalls(selection),
        "roofs": charts::roofs(selection),
        "texts": texts.into_list(),
    });
    report["views"] = views.into();
    // The values are freed before the timeline is built.
    let (report, script) = (pack(&serde_json::to_vec(&std::mem::take(&mut report))?)?, script());
    let room = MAX_PAGE_BYTES.saturating_sub(report.len() + script.len() + STYLE.len() + MARKUP_BYTES);
    let [tracks, events] = timeline::blocks(selection, room)?;

    // Nothing of the trace is in the markup: it is all in the blocks, which are base64.
    let [style_hash, script_hash] = [STYLE, &script].map(|text| STANDARD.encode(Sha256::digest(text)));
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>kerntap</title>
<style>{STYLE}</style>
</head>
<body>
{BODY}<script type="application/octet-stream" id="report-data">{report}</script>
<script type="application/octet-stream" id="tracks-data">{tracks}</script>
<script type="application/octet-stream" id="events-data">{events}</script>
<script type="module">{script}</script>
</body>
</html>
"#
    )
}

/// Whether kerntap wrote the file in this format.
pub fn is_export(path: &Path) -> bool {
    let mut start = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(PAGE_START_BYTES).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start).to_lowercase();
    start.starts_with("<!doctype html") && start.contains("kerntap")
}

/// The modules as one. They share a scope, so their top-level names differ.
fn script() -> String {
    let lines = MODULES.iter().flat_map(|module| module.lines()).filter(|line| !line.starts_with("import "));
    lines.flat_map(|line| [line.strip_prefix("export ").unwrap_or(line), "\n"]).collect()
}
