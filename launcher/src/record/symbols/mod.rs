//! Turns the addresses of native stacks into functions and lines while the binaries are at hand, so that the trace reads
//! the same on another machine and after a rebuild.

mod cuda_frames;
mod debug_info;
mod files;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use foldhash::{HashMap, HashSet};
use kerntap_trace::{Binary, Folder, Job, NativeSymbols, Record, SourceId, Work, Writer};
use log::debug;
use tempfile::NamedTempFile;

use self::cuda_frames::CudaFrames;
use crate::output::destination::Caller;

/// This keeps a record far below the size of a frame.
const ADDRESSES_PER_RECORD: usize = 256;

/// What the processes have recorded in one binary.
#[derive(Default)]
struct Wanted {
    addresses: BTreeSet<u64>,
    pids: BTreeSet<u32>,
}

/// The symbols of every binary that is found unchanged.
pub fn find(folder: &Folder) -> Vec<Record> {
    let (mut wanted, mut kernels) = (BTreeMap::new(), HashSet::default());
    for part in folder.parts().unwrap_or_default() {
        if read_addresses(&part, &mut wanted) {
            read_kernel_names(&part, &mut kernels);
        }
    }
    if wanted.is_empty() {
        return Vec::new();
    }
    let look_up_all = || {
        let found = wanted.iter().flat_map(|(binary, wanted)| {
            // The trace must be written even if a damaged binary makes a parser panic.
            let records = std::panic::catch_unwind(|| look_up(binary, wanted, &kernels)).ok().flatten();
            if records.is_none() {
                debug!("no symbols for {}: it is missing or has changed", binary.path.escape_ascii());
            }
            records.unwrap_or_default()
        });
        Ok(found.collect())
    };
    // The program has named the paths, so under sudo only what the caller may read is opened.
    let records = match Caller::find() {
        Some(caller) => caller.with_rights(look_up_all),
        None => look_up_all(),
    };
    records.unwrap_or_default()
}

/// The symbols as a trace of their own, to be loaded before a folder whose processes still run. `None` if there are none.
pub fn find_as_trace(folder: &Folder) -> Option<NamedTempFile> {
    let records = Some(find(folder)).filter(|records| !records.is_empty())?;
    let mut writer = Writer::new(NamedTempFile::new().ok()?, SourceId::fresh()).ok()?;
    records.iter().try_for_each(|record| writer.record(record)).and_then(|()| writer.flush()).ok()?;
    Some(writer.into_sink())
}

/// Returns whether the part has any.
fn read_addresses(part: &Path, wanted: &mut BTreeMap<Binary, Wanted>) -> bool {
    let mut binaries: HashMap<u32, (Binary, BTreeSet<u64>)> = HashMap::default();
    Folder::read_native_stacks(part, |record| match record {
        Record::NativeBinary(defined) => _ = binaries.insert(defined.id, (defined.binary, BTreeSet::new())),
        Record::NativeSite(site) => {
            for (binary, address) in site.frames {
                if let Some((_, addresses)) = binaries.get_mut(&binary) {
                    addresses.insert(address);
                }
            }
        }
        _ => {}
    });
    let pid = part.file_name().and_then(|name| name.to_str()?.split_once('-')?.0.parse::<u32>().ok());
    let has_any = !binaries.is_empty();
    for (binary, addresses) in binaries.into_values() {
        let wanted = wanted.entry(binary).or_default();
        wanted.addresses.extend(addresses);
        wanted.pids.extend(pid);
    }
    has_any
}

fn read_kernel_names(part: &Path, kernels: &mut HashSet<Vec<u8>>) {
    let mut texts = HashMap::default();
    Folder::read_works(part, |record| match record {
        Record::Text(text) => _ = texts.insert(text.id, text.bytes),
        Record::Work(Work { job: Job::Kernel { name, .. }, .. }) => kernels.extend(texts.remove(&name)),
        _ => {}
    });
}

fn look_up(binary: &Binary, wanted: &Wanted, kernels: &HashSet<Vec<u8>>) -> Option<Vec<Record>> {
    let (file, debug_file) = files::open(binary, &wanted.pids)?;
    let found = debug_info::look_up(&file, debug_file.as_ref(), &wanted.addresses)?;
    let cuda = CudaFrames::new(&found, kernels);
    let addresses = found.frames.iter().map(|(address, frames)| {
        (*address, frames.iter().map(|frame| frame.demangled(cuda.contains(frame))).collect())
    });
    let record = |addresses: &[_]| {
        Record::NativeSymbols(NativeSymbols { binary: binary.clone(), addresses: addresses.to_vec() })
    };
    Some(Vec::from_iter(addresses).chunks(ADDRESSES_PER_RECORD).map(record).collect())
}
