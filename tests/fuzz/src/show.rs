//! Reads a file as `kerntap report` does, and makes of it all that kerntap can.

use std::fs::{self, File};

use kerntap_analysis::diff::Comparison;
use kerntap_analysis::{Filter, Profile, Selection, StepFilter};
use kerntap_report::export::{chrome, parquet, sqlite};
use kerntap_report::nvprof::{self, Apis, Layout, TimeUnit};
use kerntap_report::{Format, Request, VIEWS, View, diff, html};

/// How many of the filters, formats and exports an input is put through.
#[derive(Clone, Copy)]
pub enum Share {
    /// Each of them, in some combination.
    All,
    /// One combination. Many more inputs can then be tried in the same time.
    One(usize),
}

/// A format and a terminal's width.
type Look = (Format, Option<usize>);

pub const LOOKS: [Look; 4] =
    [(Format::Text, Some(80)), (Format::Json, None), (Format::Csv, None), (Format::Text, Some(9))];

const FILTERS: [fn() -> Filter; 7] = [
    Filter::default,
    || Filter { steps: Some(StepFilter::Steady), ..Filter::default() },
    || Filter { step_range: Some("step".to_owned()), ..Filter::default() },
    || Filter { kernels: "m".parse().ok(), steps: Some(StepFilter::Numbers(1..3)), ..Filter::default() },
    || Filter { layer: "*".parse().ok(), device: Some(0), ..Filter::default() },
    || Filter { rank: Some(0), ..Filter::default() },
    Filter::default,
];

const EXPORTS: [fn(&Selection); 5] = [to_html, to_chrome, to_sqlite, to_parquet, as_nvprof];

pub fn load(bytes: &[u8]) -> Option<Profile> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    kerntap_analysis::load(&[file.path()], |_, _| {}).ok()
}

pub fn file(bytes: &[u8], share: Share) -> bool {
    let Some(profile) = load(bytes) else { return false };
    match share {
        Share::One(pick) => {
            let selection = Selection::new(&profile, &FILTERS[pick % FILTERS.len()]());
            report(&selection, LOOKS[pick % LOOKS.len()]);
            EXPORTS[pick % EXPORTS.len()](&selection);
        }
        Share::All => {
            let whole = Selection::new(&profile, &Filter::default());
            LOOKS.into_iter().for_each(|look| report(&whole, look));
            EXPORTS.iter().for_each(|export| export(&whole));
            FILTERS.iter().for_each(|filter| report(&Selection::new(&profile, &filter()), LOOKS[0]));
        }
    }
    profile.health.complete && !profile.processes.is_empty()
}

fn report(selection: &Selection, look @ (format, width): Look) {
    VIEWS.iter().for_each(|one| view(selection, one, look));
    let [before, after] =
        [&Filter::default(), &selection.filter].map(|filter| Selection::new(selection.profile, filter));
    let comparison = Comparison::new(&before, &after);
    for view in [diff::View::Summary, diff::View::Kernels, diff::View::Layers, diff::View::Steps, diff::View::Memory] {
        let (request, mut out) = (diff::Request { view, format, top: None, width, sources: ["a", "b"] }, Vec::new());
        diff::write(&comparison, &request, &mut out).unwrap();
        check(&out, format);
    }
}

pub fn view(selection: &Selection, view: &'static View, (format, width): Look) {
    let mut out = Vec::new();
    kerntap_report::write(selection, &Request { view, format, top: None, width, source: "a" }, &mut out).unwrap();
    check(&out, format);
}

fn check(out: &[u8], format: Format) {
    let text = str::from_utf8(out).unwrap();
    match format {
        Format::Json => drop(serde_json::from_str::<serde_json::Value>(text).unwrap()),
        Format::Text => assert!(!text.contains('\x1b'), "a file can control the terminal: {text:?}"),
        Format::Csv => {}
    }
}

fn to_html(selection: &Selection) {
    html::write(selection, "a", &mut std::io::sink()).unwrap();
}

fn to_chrome(selection: &Selection) {
    let file = tempfile::NamedTempFile::new().unwrap();
    chrome::write(selection, false, File::create(&file).unwrap(), &|| Ok(())).unwrap();
    check(&fs::read(&file).unwrap(), Format::Json);
}

fn to_sqlite(selection: &Selection) {
    sqlite::write(selection, tempfile::NamedTempFile::new().unwrap().path(), &|| Ok(())).unwrap();
}

fn to_parquet(selection: &Selection) {
    if let Err(error) = parquet::write(selection, tempfile::tempdir().unwrap().path(), &|| Ok(())) {
        assert!(error.to_string().contains("in the traces twice"), "{error}");
    }
}

fn as_nvprof(selection: &Selection) {
    for layout in [Layout::Summary, Layout::SummaryPerGpu, Layout::Trace] {
        for (csv, unit) in [(false, TimeUnit::Auto), (true, TimeUnit::Column)] {
            let (gpu, api, apis, demangle, live, wants_metrics) = (true, true, Apis::All, true, false, false);
            let options = nvprof::Options { layout, gpu, api, apis, csv, unit, demangle, live, wants_metrics };
            let mut out = Vec::new();
            nvprof::write(selection, options, &mut out).unwrap();
            check(&out, if csv { Format::Csv } else { Format::Text });
        }
    }
}
