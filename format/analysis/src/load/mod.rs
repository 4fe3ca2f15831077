//! Reads traces into a profile.

mod attribute;
mod booking;
mod call_inference;
mod call_sites;
mod child_graphs;
mod code_loading;
mod compiled;
mod counters;
mod decoding;
mod disturb;
mod estimate;
mod findings;
mod frames;
mod gpu_times;
mod graphs;
mod host_activity;
mod join;
mod launched;
mod library_ranges;
mod limits;
mod liveness;
mod local_ranks;
mod memory;
mod native;
mod nccl;
mod order;
mod payloads;
mod process;
mod progress;
mod range_layers;
mod range_names;
mod range_sites;
mod ranges;
mod recent;
mod replays;
mod row_cache;
mod sampled_calls;
mod shapes;
mod shared;
mod simulate;
mod site_inference;
mod slow_launches;
mod unclosed_ranges;
mod unfinished;
mod unlisted;
mod xla;

use std::path::Path;
use std::sync::OnceLock;

use foldhash::{HashMap, HashSet};
use kerntap_trace::{DeviceUsage, Dla, Exit, NoteId, ReadError, Reader, Record, Run, SourceId};

pub use self::frames::Lines;
use self::process::ProcessLoader;
pub use self::recent::RecentRecords;
use self::shared::{Shared, readable};
use crate::profile::KernelEntry;
use crate::{DlaCore, Health, NameId, OpShape, Profile, RecordingMode, import};

/// Each path is a trace, another tool's file, or a folder of either. `progress` hears how many bytes are read, and of how many.
pub fn load(paths: &[impl AsRef<Path>], progress: impl FnMut(u64, u64)) -> Result<Profile, ReadError> {
    load_with_lines(paths, Lines::default(), progress)
}

/// Like [`load`], with a choice of which Python frame gives work its line.
pub fn load_with_lines(
    paths: &[impl AsRef<Path>],
    lines: Lines,
    mut progress: impl FnMut(u64, u64),
) -> Result<Profile, ReadError> {
    let import::Inputs { own, foreign, mut left_out, notes, .. } = import::Inputs::find(paths)?;
    let foreign_bytes: u64 = foreign.iter().map(import::Foreign::bytes).sum();
    let mut reader = Reader::open(&own)?;
    let mut gathering = Gathering::new(lines);
    let mut add = |source, record| gathering.add(source, record);
    decoding::each_batch(&mut reader, |decoding::Batch { source, records, progress: (read, total) }| {
        records.into_iter().for_each(|record| add(source, record));
        progress(read, total + foreign_bytes);
    })?;
    let (mut extras, mut processes) = (import::Extras::default(), import::Processes::default());
    let (mut before, own_bytes) = reader.progress();
    for files in foreign {
        let progress = &mut |read| progress(before + read, own_bytes + foreign_bytes);
        let sink = &mut import::Sink { record: &mut add, extras: &mut extras, processes: &mut processes, progress };
        left_out.extend(files.read(sink)?);
        before += files.bytes();
    }
    drop(processes);
    // The ranks of a job have the same base, as Kineto changes it only every three months.
    let base_time = extras.values().filter_map(|imported| imported.base_time).min();
    for (source, imported) in extras {
        if let Some(index) = gathering.by_source.get(&source) {
            gathering.loaders[*index].complete_import(imported, base_time);
        }
    }
    gathering.shared.findings.notes.extend(notes.into_iter().chain(reader.finish()));
    gathering.shared.findings.left_out = left_out;
    Ok(gathering.finish())
}

/// The records of a run so far, by process.
#[derive(Default)]
struct Gathering {
    shared: Shared,
    runs: Vec<Run>,
    dla: Vec<Dla>,
    usages: Vec<DeviceUsage>,
    command_exits: Vec<Exit>,
    loaders: Vec<ProcessLoader>,
    by_source: HashMap<SourceId, usize>,
    attached: HashSet<SourceId>,
}

impl Gathering {
    fn new(lines: Lines) -> Self {
        Self { shared: Shared { wanted_lines: lines, ..Shared::default() }, ..Self::default() }
    }

    fn add(&mut self, source: SourceId, record: Record) {
        match record {
            Record::Run(run) => self.runs.push(run),
            Record::NativeSymbols(found) => {
                self.shared.symbols.entry(found.binary).or_default().extend(found.addresses)
            }
            Record::Dla(core) => self.dla.push(core),
            Record::DeviceUsage(usage) => self.usages.push(usage),
            Record::CommandExit(exit) => self.command_exits.push(exit),
            Record::Note(note) => {
                // The library writes this note when it is attached, and nothing else in the trace says so.
                if note.is(NoteId::LateStart) {
                    self.attached.insert(source);
                }
                self.shared.findings.notes.push(note);
            }
            record => {
                let (loader, shared) = self.loader(source);
                loader.add(record, shared);
            }
        }
    }

    fn loader(&mut self, source: SourceId) -> (&mut ProcessLoader, &mut Shared) {
        let index = *self.by_source.entry(source).or_insert_with(|| {
            self.loaders.push(ProcessLoader::default());
            self.loaders.len() - 1
        });
        (&mut self.loaders[index], &mut self.shared)
    }

    fn finish(self) -> Profile {
        let Self { mut shared, runs, dla, usages, command_exits, mut loaders, by_source, attached } = self;
        for index in attached.iter().filter_map(|source| by_source.get(source)) {
            loaders[*index].set_attached();
        }
        let expected: usize = runs.iter().map(|run| run.processes as usize).sum();
        shared.findings.missing_processes = expected.saturating_sub(loaders.len());
        shared.findings.empty = runs.is_empty() && loaders.is_empty() && shared.findings.notes.is_empty();

        let members: Vec<_> = loaders.iter().map(|loader| loader.task_process(&shared)).collect();
        loaders.iter_mut().zip(local_ranks::ranks(&members)).for_each(|(loader, rank)| loader.set_rank(rank));

        // Nothing ties a process to its launcher, so the traces of several launchers give an exit only if they agree.
        let command_exit =
            command_exits.first().filter(|first| command_exits.iter().all(|exit| exit == *first)).copied();
        loaders.iter_mut().for_each(|loader| loader.set_command_exit(command_exit));

        let origins = origins(&loaders);
        let mut loaders: Vec<_> = loaders.into_iter().zip(origins).collect();
        loaders.sort_by_key(|(loader, origin)| (loader.rank(), i128::from(loader.start()) - origin));
        let dla = dla.iter().map(|core| dla_core(core, &loaders)).collect();
        let sampled = loaders.iter().any(|(loader, _)| loader.is_sampled());
        let mode = loaders.first().map(|_| if sampled { RecordingMode::Sample } else { RecordingMode::Trace });
        let mut processes: Vec<_> =
            loaders.into_iter().map(|(loader, origin)| loader.finish(origin, &usages, &mut shared)).collect();

        nccl::share_sizes(&mut processes);
        shared.findings.notes.extend(shared.unclosed_ranges.note(&shared.names));

        let entry = |&mangled| KernelEntry {
            mangled,
            code: shared.code.remove(&mangled).unwrap_or_default(),
            can_assert: shared.can_assert.get(&mangled).copied(),
            kernel: OnceLock::new(),
        };
        let kernels = shared.kernels.iter().map(entry).collect();
        let ops: HashSet<NameId> =
            processes.iter().flat_map(|process| &process.works).filter_map(|work| Some(work.op?.0)).collect();
        let shapes = ops.into_iter().filter_map(|op| Some((op, OpShape::parse(shared.text(op))?))).collect();
        let command = runs.first().map(|run| run.command.iter().map(|argument| readable(argument)).collect());
        let mut profile = Profile {
            command: command.or_else(|| Some(processes.first()?.command.clone())).unwrap_or_default(),
            health: Health::new(mode, processes.len(), shared.findings),
            processes,
            dla,
            command_exit,
            kernels,
            kernel_names: OnceLock::new(),
            shapes,
            layers: shared.layers.finish(),
            lines: shared.lines.into_values(),
            stacks: shared.stacks.into_values(),
            names: shared.names.into_values(),
        };
        booking::book(&mut profile);
        profile
    }
}

/// Within the windows of the processes that share its clock. If none used CUDA, the whole run counts.
fn dla_core(seen: &Dla, loaders: &[(ProcessLoader, i128)]) -> DlaCore {
    let shares_clock =
        |loader: &ProcessLoader| loader.identity().is_some_and(|process| process.boot_id == seen.boot_id);
    let local = || loaders.iter().filter(|(loader, _)| shares_clock(loader));
    let (windows, origin) = match local().next() {
        Some((_, origin)) => (local().flat_map(|(loader, _)| loader.windows()).collect(), *origin),
        None => (std::iter::once(0..u64::MAX).collect(), seen.watched.map_or(0, |(start, _)| start.0.into())),
    };
    DlaCore::new(seen, readable(&seen.host), windows, origin)
}

/// Whether nothing at all ran on the GPU. It reads no further than the first thing that did.
pub fn has_no_work(path: &Path) -> Result<bool, ReadError> {
    let mut reader = Reader::open(&[path])?;
    while let Some(frame) = reader.next_frame()? {
        if frame.records().any(|record| matches!(record, Record::Work(_))) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The start of the recording on each process's own clock.
///
/// The wall clock relates one host to another. It is read once for each boot, so that a jump moves nothing.
fn origins(loaders: &[ProcessLoader]) -> Vec<i128> {
    let mut offsets: HashMap<&[u8], i128> = HashMap::default();
    for identity in loaders.iter().filter_map(ProcessLoader::identity) {
        offsets.entry(&identity.boot_id).or_insert(i128::from(identity.start_unix) - i128::from(identity.start.0));
    }
    let offset = |loader: &ProcessLoader| Some(offsets[&loader.identity()?.boot_id[..]]);
    let first = loaders.iter().filter_map(|loader| Some(i128::from(loader.start()) + offset(loader)?)).min();
    let origin = |loader| first.zip(offset(loader)).map_or(ProcessLoader::start(loader).into(), |(f, o)| f - o);
    loaders.iter().map(origin).collect()
}
