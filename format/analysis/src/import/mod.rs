//! Other tools' files. An importer knows a file by its content, and turns it into the records of a trace.

mod find;
mod json;
mod nsys;
mod nvprof;
mod own;
mod sqlite;
mod text;
mod texts;
mod torch;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use kerntap_trace::{Note, NoteId, ReadError, Record, SourceId};

pub use self::find::Inputs;
pub use self::torch::Processes;
use crate::profile::Extra;
use crate::profile::collectives::CollectiveCall;
use crate::shell::command_line;

/// As an origin's `node`: in a backward pass, the site is already that of the forward op.
pub const RESOLVED: u32 = u32::MAX - 1;
/// As a kernel's dynamic shared memory: the file has only the sum, which stands as the static part.
pub const UNKNOWN_BYTES: u32 = u32::MAX;

/// What an imported file says about a process that no trace record can hold.
#[derive(Default)]
pub struct ImportExtras {
    /// By correlation id.
    pub extras: HashMap<u32, Extra>,
    /// By correlation id.
    pub collectives: HashMap<u32, CollectiveCall>,
    /// Every launch has its op if the file has ops, and correlation ids need not be in the order of the calls.
    pub is_resolved: bool,
    /// What the file's times count from, in nanoseconds since 1970.
    pub base_time: Option<u64>,
    /// Its times count from a base that it does not have, as when its end is cut off.
    pub lacks_base: bool,
}

pub type Extras = HashMap<SourceId, ImportExtras>;

pub struct Sink<'a> {
    /// Each process is a source, whose records are in the order of a trace: an id is defined before its use.
    pub record: &'a mut dyn FnMut(SourceId, Record),
    pub extras: &'a mut Extras,
    pub processes: &'a mut Processes,
    /// Hears how many of the file's bytes are read.
    pub progress: &'a mut dyn FnMut(u64),
}

impl Sink<'_> {
    fn note(&mut self, id: NoteId, message: String) {
        (self.record)(SourceId::default(), Record::Note(Note::new(id, message)));
    }

    /// For a file that has kernel launches, and no kernel.
    fn note_missing_kernels(&mut self, path: &Path, launches: u64) {
        let counted = if launches == 1 { "1 launch has".to_owned() } else { format!("{launches} launches have") };
        let message = format!(
            "{counted} no kernel record in {path:?}: the profiler recorded the launch calls, but received no \
             kernels from the GPU\n\
             try: synchronizing before the recording ends, or a version of the profiler that supports this GPU and \
             driver"
        );
        self.note(NoteId::NoGpuWork, message);
    }
}

/// Whether a call of CUDA or HIP launches a kernel, as `cudaLaunchKernel` and `hipExtModuleLaunchKernel` do.
fn launches_kernel(call: &[u8]) -> bool {
    let has = |word: &[u8]| memchr::memmem::find(call, word).is_some();
    has(b"LaunchKernel") || has(b"LaunchCooperativeKernel") || call == b"cudaLaunch"
}

/// False, before anything is sent to the sink, if the file is another tool's after all.
type Importer = fn(&Path, &mut Sink) -> io::Result<bool>;

/// A kind of file, as its first bytes show it.
enum Form {
    Database,
    /// `is_trace` is false if its start could be that of any JSON.
    Json {
        is_trace: bool,
    },
    /// With what it is, the command that makes it readable, and the file which that command writes.
    Convertible {
        what: &'static str,
        command: String,
        converted: PathBuf,
    },
}

const START_BYTES: u64 = 4096;

fn start(file: io::Result<impl Read>) -> Vec<u8> {
    let mut start = Vec::new();
    let _ = file.and_then(|file| file.take(START_BYTES).read_to_end(&mut start));
    start
}

fn form(path: &Path) -> Option<Form> {
    // A pipe could not be read a second time.
    let stored = path.is_file().then(|| start(File::open(path)))?;
    if sqlite::is_database(&stored) {
        return Some(Form::Database);
    }
    let text = start(text::Text::open(path));
    if torch::may_read(&text) || text::is_gzip(&stored) && text.is_empty() {
        return Some(Form::Json { is_trace: text.is_empty() || torch::starts_like_a_trace(&text) });
    }
    if text::is_gzip(&stored) {
        let (what, command) =
            ("it is gzipped, and kerntap reads only JSON files in gzipped form", format!("gunzip {}", word(path)));
        return Some(Form::Convertible { what, command, converted: path.with_extension("") });
    }
    let is_named = path.extension().is_some_and(|extension| extension == "nsys-rep" || extension == "qdrep");
    (stored.starts_with(b"NVIDIA Tegra Profiler Report") || is_named && !stored.starts_with(b"KERNTAP")).then(|| {
        let converted = path.with_extension("sqlite");
        let (report, export) = (word(path), word(&converted));
        let command = format!("nsys export --type sqlite --output {export} {report}, and then read {export}");
        Form::Convertible { what: "it is an Nsight Systems report, which only nsys can open", command, converted }
    })
}

/// For a shell.
fn word(path: &Path) -> String {
    command_line(&[path.to_string_lossy().replace(char::is_control, "?")])
}

/// Other tools' files, as one path names them.
pub struct Foreign {
    files: Vec<PathBuf>,
}

impl Foreign {
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| size(file)).sum()
    }

    /// Returns why files that may have been a rank's were left out. The sink hears the progress of all the files.
    pub fn read(&self, sink: &mut Sink) -> Result<Vec<ReadError>, ReadError> {
        let (mut failed, mut done, mut before) = (Vec::new(), Vec::new(), 0);
        for path in &self.files {
            let progress = &mut |bytes| (sink.progress)(before + bytes);
            match read(
                path,
                &mut Sink { record: sink.record, extras: sink.extras, processes: sink.processes, progress },
            ) {
                Ok(()) => done.push(path),
                Err(error) => failed.push((path, error)),
            }
            before += size(path);
        }
        if done.is_empty() {
            let telling = failed.iter().position(|(_, error)| matches!(error, ReadError::Io { .. }));
            return Err(failed.swap_remove(telling.unwrap_or(0)).1);
        }
        // Settings and logs lie beside traces, and are passed over in silence. What may have been a rank is not.
        let left_out = |(path, error): (&PathBuf, ReadError)| {
            let is_like_a_rank = done.iter().any(|trace| find::is_named_alike(trace, path));
            match error {
                ReadError::NotATrace { path, why } => {
                    let is_trace = is_like_a_rank || matches!(form(&path), Some(Form::Json { is_trace: true }));
                    is_trace.then(|| ReadError::Io { path, error: io::Error::other(why) })
                }
                error => (is_like_a_rank || find::has_trace_name(path) || !is_log(path)).then_some(error),
            }
        };
        Ok(failed.into_iter().filter_map(left_out).collect())
    }
}

/// A log may start with a bracket, as JSON does, or be gzipped.
fn is_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    [".log", ".txt", ".out", ".err", ".jsonl"].iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending))
}

fn size(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}

fn read(path: &Path, sink: &mut Sink) -> Result<(), ReadError> {
    let failed = |error| ReadError::Io { path: path.to_owned(), error };
    let (importers, why): (&[Importer], _) = match form(path) {
        Some(Form::Database) => (&[nsys::read, nvprof::read], "it is a database that neither nvprof nor nsys wrote"),
        Some(Form::Json { .. }) => {
            (&[torch::read], "it is JSON, but contains no kernels, CUDA calls or ops from torch.profiler or JAX")
        }
        Some(Form::Convertible { what, command, .. }) => {
            return Err(failed(io::Error::other(format!("{what}\ntry: {command}"))));
        }
        None => (&[], "it changed while it was being read"),
    };
    for importer in importers {
        if importer(path, sink).map_err(failed)? {
            return Ok(());
        }
    }
    Err(ReadError::NotATrace { path: path.to_owned(), why })
}
