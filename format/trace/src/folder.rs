//! The folder in which a run's processes write their parts, and through which they and the launcher signal each other.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::frame::FILE_HEADER_LEN;
use crate::{Nanos, Note, NoteId, Record, Run, SourceId, Writer};

const WRITING: &str = "part";
const FINISHED: &str = "ktap";
/// A symbolic link to the folder's mirror. The dot sets it apart from the markers, which a container may send.
const MIRROR: &str = "mirror.link";
/// In a mirror, a symbolic link to one of the original's markers. A link to the folder itself would trip up a program
/// that deletes the mirror.
const ORIGINAL: &str = "original.link";

/// A signal, left as a symbolic link whose target is its text. Making one is atomic and async-signal-safe, and needs
/// neither a descriptor nor a free disk block. The first to make it wins.
#[derive(Clone, Copy)]
pub enum Marker {
    /// The [`Nanos`] at which the run's recording starts.
    Opens,
    /// Processes record only while this is there. A folder that Docker makes anew for an old container lacks it.
    Running,
    /// A program, named in the text, was started without kerntap's environment.
    Missed,
    /// A process could not write its part, for the reason in the text.
    WriteFailed,
    /// `cuInit` failed, with the error in the text.
    InitFailed,
    /// How many passes a process's metrics take, and how many launches it has measured. Unlike the others, it changes.
    Progress,
    /// A process has written that one of its streams is stuck. The text is its pid and the time.
    Stuck,
    /// The launcher asks every process to write its progress and its stacks, once for each new text.
    StacksWanted,
}

impl Marker {
    /// What a reported marker's name ends with, in eight hexadecimal digits.
    pub fn key(text: &[u8]) -> u32 {
        text.iter().fold(0, |key, byte| key.wrapping_mul(257).wrapping_add((*byte).into()))
    }

    /// What the link's name starts with.
    pub const fn prefix(self) -> &'static str {
        match self {
            Self::Opens => "opens",
            Self::Running => "running",
            Self::Missed => "missed-",
            Self::WriteFailed => "write-failed-",
            Self::InitFailed => "init-failed-",
            Self::Progress => "progress-",
            Self::Stuck => "stuck-",
            Self::StacksWanted => "stacks-wanted",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Folder {
    path: PathBuf,
    /// A second folder with a hard link to each part. Only the launcher that made it knows it by this path.
    mirror: Option<PathBuf>,
}

impl Folder {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), mirror: None }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where a process writes until it calls [`Folder::finish_part`].
    pub fn part(&self, pid: u32, source: SourceId) -> PathBuf {
        self.path.join(format!("{pid}-{:016x}.{WRITING}", source.0))
    }

    pub fn finish_part(part: &Path) -> io::Result<()> {
        fs::rename(part, part.with_extension(FINISHED))
    }

    /// The parts that are not finished, each with the pid of its process, which may be dead.
    pub fn unfinished(&self) -> Vec<(u32, PathBuf)> {
        let with_pid = |path: PathBuf| Some((path.file_name()?.to_str()?.split_once('-')?.0.parse().ok()?, path));
        self.files(&[WRITING]).unwrap_or_default().into_iter().filter_map(with_pid).collect()
    }

    /// Whether any process has made its part, or has failed to.
    pub fn has_had_a_writer(&self) -> bool {
        self.files(&[WRITING, FINISHED]).is_ok_and(|parts| !parts.is_empty())
            || self.texts(Marker::WriteFailed).next().is_some()
    }

    /// Proposes when recording starts, and returns the run's first proposal.
    pub fn propose_opening(&self, time: Nanos) -> Nanos {
        let _ = symlink(time.0.to_string(), self.path.join(Marker::Opens.prefix()));
        self.opening().unwrap_or(time)
    }

    pub fn opening(&self) -> Option<Nanos> {
        fs::read_link(self.path.join(Marker::Opens.prefix())).ok()?.to_str()?.parse().ok().map(Nanos)
    }

    /// Takes a new, empty folder into use.
    pub fn begin(path: impl Into<PathBuf>) -> io::Result<Self> {
        let folder = Self::new(path);
        symlink("yes", folder.path.join(Marker::Running.prefix())).map(|()| folder)
    }

    /// Has every part appear in `mirror` too. Fails if hard links cannot be made from this folder to that one.
    pub fn mirrored_in(self, mirror: &Path) -> io::Result<Self> {
        let (probe, link) = (self.path.join("probe"), mirror.join("probe"));
        File::create_new(&probe)?;
        let linked = fs::hard_link(&probe, &link).and_then(|()| fs::remove_file(link));
        fs::remove_file(probe).and(linked)?;
        symlink(mirror, self.path.join(MIRROR))?;
        symlink(self.path.join(Marker::Running.prefix()), mirror.join(ORIGINAL))?;
        Ok(Self { mirror: Some(mirror.to_owned()), ..self })
    }

    /// Links a new part into its folder's mirror. There may be none, or the program may have removed it.
    pub fn mirror_part(part: &Path) {
        if let Some(name) = part.file_name() {
            let _ = fs::hard_link(part, part.with_file_name(MIRROR).join(name));
        }
    }

    /// The folder that has the parts: this one, or its mirror if this one was removed.
    pub fn surviving_path(&self) -> &Path {
        self.mirror.as_deref().filter(|_| !self.path.exists()).unwrap_or(&self.path)
    }

    /// The folder to name to the user: the mirror, which lies beside the output, or else this one.
    pub fn visible_path(&self) -> &Path {
        self.mirror.as_deref().unwrap_or(&self.path)
    }

    /// Removes the folder and its mirror.
    pub fn remove(&self) {
        for folder in self.mirror.iter().chain([&self.path]) {
            let _ = fs::remove_dir_all(folder);
        }
    }

    /// Call before [`Folder::request_stop`]. Says what was lost if something else has removed or emptied the folder.
    pub fn note_if_removed(&self) -> Option<Note> {
        if !self.stop_requested() {
            return None;
        }
        let has_parts = self.parts().is_ok_and(|parts| !parts.is_empty());
        let loss = if has_parts { "the trace may be incomplete" } else { "any work that was recorded is lost" };
        let message = format!(
            "{:?}, which held the recording, was removed or emptied during the run, so {loss}\n\
             try: pointing -o and TMPDIR at folders that the program does not clear",
            self.path
        );
        Some(Note::new(NoteId::FolderRemoved, message))
    }

    /// Asks every process to finish its part.
    pub fn request_stop(&self) -> io::Result<()> {
        fs::remove_file(self.path.join(Marker::Running.prefix()))
    }

    /// True also once the launcher has collected the folder and removed it.
    pub fn stop_requested(&self) -> bool {
        let marker = self.path.join(Marker::Running.prefix()).symlink_metadata();
        marker.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// The folder that the processes write in, which is this one unless it is a mirror.
    pub fn original(&self) -> PathBuf {
        let marker = fs::read_link(self.path.join(ORIGINAL)).ok();
        marker.as_deref().and_then(Path::parent).unwrap_or(&self.path).to_owned()
    }

    /// Whether a run has begun in this folder or its original, and has not been asked to stop. Its launcher may be dead.
    pub fn is_running(&self) -> bool {
        !Self::new(self.original()).stop_requested()
    }

    /// Opens a part. Others may write in the folder, so no link is followed and no pipe is waited for.
    pub fn open_part(part: &Path) -> io::Result<File> {
        let open =
            |path: &Path| File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path);
        // Its process may have finished it since the folder was listed.
        let file = open(part).or_else(|_| open(&part.with_extension(FINISHED)))?;
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    /// Leaves a marker that becomes a note. The same text leaves the same marker, however many processes report it.
    pub fn report(&self, marker: Marker, text: &str) -> io::Result<()> {
        symlink(text, self.path.join(format!("{}{:08x}", marker.prefix(), Marker::key(text.as_bytes()))))
    }

    /// The pid and the time of each [`Marker::Stuck`].
    pub fn stuck_episodes(&self) -> impl Iterator<Item = (u32, u64)> {
        self.texts(Marker::Stuck).filter_map(|text| {
            let (pid, time) = text.split_once(' ')?;
            pid.parse().ok().zip(time.parse().ok())
        })
    }

    /// Gives [`Marker::StacksWanted`] a new text.
    pub fn request_stacks(&self) -> io::Result<()> {
        let text = format!("{:016x}", SourceId::fresh().0);
        let draft = self.path.join(format!("draft-{text}"));
        symlink(text, &draft)?;
        fs::rename(draft, self.path.join(Marker::StacksWanted.prefix()))
    }

    /// The text of the launcher's latest [`Marker::StacksWanted`].
    pub fn stacks_request(&self) -> Option<PathBuf> {
        fs::read_link(self.path.join(Marker::StacksWanted.prefix())).ok()
    }

    pub fn announce_progress(&self, pid: u32, passes: u32, measured: u64) -> io::Result<()> {
        let draft = self.path.join(format!("draft-{pid}"));
        symlink(format!("{passes} {measured}"), &draft)?;
        fs::rename(draft, self.path.join(format!("{}{pid}", Marker::Progress.prefix())))
    }

    /// The most passes that any process needs, and how many launches they have all measured.
    pub fn progress(&self) -> Option<(u32, u64)> {
        let read =
            |text: String| text.split_once(' ').and_then(|(passes, count)| passes.parse().ok().zip(count.parse().ok()));
        let add = |sum: (u32, u64), one: (u32, u64)| (sum.0.max(one.0), sum.1.saturating_add(one.1));
        self.texts(Marker::Progress).filter_map(read).reduce(add)
    }

    /// What the markers say went wrong.
    pub fn notes(&self) -> Vec<Note> {
        let mut notes = Vec::new();
        if let Some(programs) = self.marked(Marker::Missed) {
            let message = format!(
                "these programs were not recorded because they started without kerntap's environment variables: \
                 {programs}\n\
                 try: putting kerntap after the command that clears them (env -i \"$(command -v kerntap)\" \
                 COMMAND), or passing on LD_PRELOAD, CUDA_INJECTION64_PATH, NVTX_INJECTION64_PATH and KERNTAP_*"
            );
            notes.push(Note::new(NoteId::EnvironmentScrubbed, message));
        }
        if let Some(reasons) = self.marked(Marker::WriteFailed) {
            let message = format!(
                "recording stopped early because the trace could not be written: {reasons}\n\
                 try: -o with a path on a disk that has free space; with sudo or docker run, also set TMPDIR to \
                 such a disk"
            );
            notes.push(Note::new(NoteId::WriteFailed, message));
        }
        if let Some(errors) = self.marked(Marker::InitFailed) {
            let message = format!(
                "the program could not initialize CUDA: cuInit failed with {errors}\n\
                 try: nvidia-smi, and check CUDA_VISIBLE_DEVICES; in Docker, add --gpus all"
            );
            notes.push(Note::new(NoteId::CudaInitFailed, message));
        }
        notes
    }

    /// The traces in the folder, finished or not, in a stable order.
    pub fn parts(&self) -> io::Result<Vec<PathBuf>> {
        let mut parts = self.files(&[WRITING, FINISHED])?;
        parts.retain(|part| part.metadata().map_or(true, |file| file.len() > FILE_HEADER_LEN as u64));
        parts.sort();
        Ok(parts)
    }

    /// Writes the run, the launcher's own records and every part as one trace. The frames are copied without being looked at.
    pub fn collect(&self, command: Vec<Vec<u8>>, records: &[Record], out: &mut impl Write) -> io::Result<()> {
        let parts = match self.parts() {
            // The note `folder-removed` is then all that there is to write.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            parts => parts?,
        };
        let run = Run { kerntap_version: env!("CARGO_PKG_VERSION").to_owned(), command, processes: parts.len() as u32 };
        let mut writer = Writer::new(&mut *out, SourceId::fresh())?;
        writer.record(&Record::Run(run))?;
        records.iter().try_for_each(|record| writer.record(record))?;
        writer.flush()?;
        for part in parts {
            let mut file = Self::open_part(&part)?;
            file.read_exact(&mut [0; FILE_HEADER_LEN])?;
            io::copy(&mut file, out)?;
        }
        Ok(())
    }

    fn files(&self, extensions: &[&str]) -> io::Result<Vec<PathBuf>> {
        let mut paths =
            fs::read_dir(self.surviving_path())?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.retain(|path| !path.is_symlink() && extensions.iter().any(|e| path.extension() == Some(e.as_ref())));
        Ok(paths)
    }

    fn texts(&self, marker: Marker) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(self.original()).into_iter().flatten().flatten();
        let marked =
            entries.filter(move |entry| entry.file_name().as_encoded_bytes().starts_with(marker.prefix().as_bytes()));
        marked.filter_map(|entry| Some(fs::read_link(entry.path()).ok()?.to_string_lossy().into_owned()))
    }

    /// The distinct texts of one kind of marker, as a list.
    fn marked(&self, marker: Marker) -> Option<String> {
        let texts: BTreeSet<String> = self.texts(marker).collect();
        (!texts.is_empty()).then(|| Vec::from_iter(texts).join(", "))
    }
}
