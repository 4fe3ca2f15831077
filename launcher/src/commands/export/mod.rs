//! `kerntap export`.

mod progress;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use kerntap_analysis::{Filter, Profile, Selection};
use kerntap_report::export::{self, chrome, parquet, sqlite};
use kerntap_report::html;

use self::progress::Progress;
use crate::arguments::{Filters, LineOption, Output};
use crate::host::signals::interrupt;
use crate::output::console::say;
use crate::output::destination::{self, Destination, Policy, Tree, identity};
use crate::output::traces;

#[derive(clap::Args)]
pub struct Arguments {
    /// Trace files, or folders that a killed run left behind
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// The format to export
    #[arg(long, value_enum)]
    to: Target,
    /// The output file or folder
    #[arg(short = 'o', long = "output", value_name = "OUT")]
    output: OsString,
    /// Overwrite OUT if it is an earlier export of the same kind
    #[arg(short, long)]
    force: bool,
    /// Add to a Parquet folder that already contains other nodes or runs
    #[arg(long)]
    append: bool,
    #[command(flatten)]
    filter: Filters,
    #[command(flatten)]
    lines: LineOption,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Target {
    /// A single HTML page that works offline
    Html,
    /// Chrome trace JSON for Perfetto and HTA: a .json or .gz file, or a folder with one file per rank
    Chrome,
    /// A SQLite database with Nsight Systems' core tables and kerntap's own
    Sqlite,
    /// A folder of tables for DuckDB and Spark, partitioned by host and rank
    Parquet,
}

impl Target {
    fn is_export(self) -> fn(&Path) -> bool {
        match self {
            Self::Html => html::is_export,
            Self::Chrome => chrome::is_export,
            Self::Sqlite => sqlite::is_export,
            Self::Parquet => parquet::is_export,
        }
    }
}

enum Out {
    File(Destination),
    Folder(Tree),
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { to, ref traces, .. } = *arguments;
    if arguments.append && to != Target::Parquet {
        bail!("--append works only with a Parquet folder\ntry: --to parquet, or passing all the traces to one export");
    }
    let path = destination::output_path(&arguments.output)?;
    check_apart(&path, arguments)?;
    let name = path.as_os_str().as_bytes();
    let gzip = path.extension().is_some_and(|extension| extension == "gz");
    // Chrome's output is a folder if OUT says so, or leaves it open and there are several ranks.
    let is_folder = to == Target::Parquet || to == Target::Chrome && (name.ends_with(b"/") || path.is_dir());
    let mut out = open(&path, is_folder, arguments)?;

    let (profile, filter) = (traces::load(traces, arguments.lines.get())?, arguments.filter.to_filter());
    let select = || Selection::new(&profile, &filter);
    if to == Target::Chrome && !is_folder && has_several_ranks(&profile, &filter) {
        if gzip || name.ends_with(b".json") {
            say("note: all ranks are in one file, which suits Perfetto\ntry: -o FOLDER/ for HTA");
        } else {
            out = open(&path, true, arguments)?;
        }
    }
    let mut notes = Vec::new();
    let mut write = |file: Option<File>, path: &Path| -> io::Result<()> {
        let (selection, progress) = (select(), Progress::start());
        let advance = &|| progress.advance();
        notes = export::notes(&selection);
        match (to, file) {
            (Target::Html, Some(file)) => {
                let mut out = BufWriter::new(file);
                html::write(&selection, &traces::source(traces), &mut out).and_then(|()| out.flush())
            }
            (Target::Sqlite, _) => sqlite::write(&selection, path, advance),
            (Target::Chrome, Some(file)) => chrome::write(&selection, gzip, file, advance),
            (Target::Chrome, None) => chrome::write_folder(&selection, gzip, path, advance),
            _ => parquet::write(&selection, path, advance),
        }?;
        advance()
    };
    interrupt::deferring(|| match &out {
        Out::File(destination) => destination.write_at(|file, path| write(Some(file), path)),
        Out::Folder(tree) => tree.write(|path| write(None, path)),
    })?;
    notes.iter().for_each(|note| say(&format!("note: {}", note.message)));
    Ok(())
}

fn has_several_ranks(profile: &Profile, filter: &Filter) -> bool {
    let processes = profile.processes.iter().filter(|process| filter.passes_process(process));
    let mut ranks = processes.filter_map(|process| process.rank);
    ranks.next().is_some_and(|first| ranks.any(|rank| rank != first))
}

fn open(path: &Path, is_folder: bool, arguments: &Arguments) -> Result<Out> {
    let (Arguments { force, append, .. }, is_export) = (arguments, arguments.to.is_export());
    if is_folder {
        return Tree::new(path, Policy { append: *append, force: *force, is_export }).map(Out::Folder);
    }
    // This comes first, so that -f is suggested only where it helps.
    if path.metadata().is_ok_and(|existing| existing.is_file() && existing.len() > 0) && !is_export(path) {
        bail!(
            "{path:?} already exists, and -f does not overwrite it because it is not an export of this kind\n\
             try: -o with another name, or removing it first"
        );
    }
    Destination::new(&Output { pattern: Some(arguments.output.clone()), force: *force }).map(Out::File)
}

/// An export can be read as a trace, so being one does not make OUT safe to replace.
fn check_apart(out: &Path, arguments: &Arguments) -> Result<()> {
    let Some(existing) = identity(out).filter(|_| !arguments.append) else { return Ok(()) };
    for trace in &arguments.traces {
        if trace.canonicalize().is_ok_and(|trace| trace.ancestors().any(|path| identity(path) == Some(existing))) {
            bail!("the export would overwrite its own input, {trace:?}\ntry: -o with another name");
        }
    }
    Ok(())
}
