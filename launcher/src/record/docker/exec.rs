//! `docker exec`: nothing can be mounted in a running container, so kerntap copies itself in, as a [`courier`].

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, ChildStdin};
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Result, anyhow, bail};
use kerntap_trace::{Folder, Marker, Note, Settings, SourceId};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSegment};

use super::courier::{self, Message};
use super::engine::{self, Engine};
use super::environment::Environment;
use super::words::Docker;
use crate::host::signals;
use crate::output::destination::Destination;
use crate::record::alarm::AskForStacks;
use crate::record::library::Library;
use crate::record::venue::{Venue, environment};

pub struct RunningContainer {
    command: Vec<OsString>,
    folder: Folder,
    courier: Child,
    /// The courier's standard input. This is the only lasting reference, so dropping it ends the recording.
    requests: Option<Arc<ChildStdin>>,
    /// It gives the number of processes that were still recording.
    receiver: Option<JoinHandle<usize>>,
    was_given_a_gpu: bool,
}

impl RunningContainer {
    pub fn prepare(docker: &Docker, engine: &Engine, settings: &Settings, destination: &Destination) -> Result<Self> {
        let container = engine.running_container(docker.target)?;
        let inherited = Environment::new(container.variables, &docker.options)?;
        let otherwise = "or: kerntap docker run, or kerntap attach --sudo --container NAME once the program runs";
        signals::hold();
        let program = copy_in(engine, &container.id).map_err(|why| {
            anyhow!("cannot copy kerntap into the container: {why}\ntry: a container that is not read-only, or that has sh, cat and chmod\n{otherwise}")
        })?;
        let words =
            ["exec", "--interactive", "--user=0", "--env=LD_PRELOAD=", &container.id, &program, "docker-courier"];
        let mut courier = engine.background_command(words).spawn()?;
        let mut messages = BufReader::new(courier.stdout.take().ok_or(io::Error::other("no pipe"))?);
        let said = String::from_utf8_lossy(io::BufRead::fill_buf(&mut messages)?).into_owned();
        let Some(Message::Ready { library, folder: inside }) = receive(&mut messages) else {
            let why = engine::answer(courier.wait_with_output().map(|mut output| {
                output.stdout = said.into();
                output
            }));
            let _ = engine.ask(["exec", "--user=0", &container.id, "rm", "-f", &program]);
            bail!("kerntap does not run in the container: {}\n{}", why.unwrap_or_else(|why| why), super::USE_A_PACKAGE);
        };
        let folder = destination.create_folder()?;
        let mirror = folder.clone();
        let receiver = Some(signals::spawn_undisturbed(move || store(messages, &mirror))?);
        let variables = environment::variables(&Library::at(library), &inside, settings, |name| inherited.get(name));
        let was_given_a_gpu = container.was_given_a_gpu;
        let requests = courier.stdin.take().map(Arc::new);
        Ok(Self { command: docker.with(&[], variables), folder, courier, requests, receiver, was_given_a_gpu })
    }
}

/// Returns its path there, in a folder that only root can change.
fn copy_in(engine: &Engine, container: &str) -> Result<String, String> {
    let bytes = own_image().map_err(|error| error.to_string())?;
    let name = format!(".kerntap-{:016x}", SourceId::fresh().0);
    let feed = |words: &[&str], write: &dyn Fn(ChildStdin) -> io::Result<()>| {
        engine::answer(engine.background_command(words).spawn().and_then(|mut client| {
            // If it stops reading, it says why.
            let _ = client.stdin.take().map(write);
            client.wait_with_output()
        }))
    };
    let archive = |pipe| {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o755);
        let mut archive = tar::Builder::new(pipe);
        archive.append_data(&mut header, &name, &bytes[..]).and_then(|()| archive.finish())
    };
    let Err(why) = feed(&["cp", "-", &format!("{container}:/")], &archive) else { return Ok(format!("/{name}")) };
    // A read-only container still has a writable /dev, which `docker cp` does not reach.
    let script = format!("cat > /dev/{name} && chmod 755 /dev/{name} || ! rm -f /dev/{name}");
    feed(&["exec", "--interactive", "--user=0", container, "sh", "-c", &script], &|mut pipe| pipe.write_all(&bytes))
        .map(|_| format!("/dev/{name}"))
        .map_err(|second| format!("{why}; {second}"))
}

/// This program without its debugging information, as a container's /dev holds only 64 MB.
fn own_image() -> Result<Vec<u8>> {
    let mut bytes = std::fs::read("/proc/self/exe")?;
    let file = ElfFile64::<Endianness>::parse(&bytes[..]).map_err(|error| anyhow!("{error}"))?;
    let ends = file.segments().map(|segment| segment.file_range()).map(|(start, length)| start + length);
    let end = ends.max().map_or(bytes.len(), |end| end as usize);
    bytes.truncate(end);
    Ok(bytes)
}

fn receive(messages: &mut impl Read) -> Option<Message> {
    bincode::decode_from_std_read(messages, bincode::config::standard().with_limit::<{ 2 * courier::PIECE }>()).ok()
}

/// Rebuilds the container's folder here. Whatever it sends, only markers and parts are made, and only in the folder.
fn store(mut messages: impl Read, folder: &Folder) -> usize {
    let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let append = |part: &str, bytes: &[u8]| {
        let path = folder.path().join(format!("{part}.part"));
        let mut file = File::options().create(true).append(true).open(&path)?;
        if file.metadata()?.len() == 0 {
            Folder::mirror_part(&path);
        }
        file.write_all(bytes)
    };
    while let Some(message) = receive(&mut messages) {
        match message {
            Message::Marker { name, text } if is_plain(&name) => {
                let _ = std::fs::remove_file(folder.path().join(&name));
                let _ = std::os::unix::fs::symlink(OsStr::from_bytes(&text), folder.path().join(name));
            }
            Message::Bytes { part, bytes } if is_plain(&part) => {
                if let Err(error) = append(&part, &bytes) {
                    let _ = folder.report(Marker::WriteFailed, &error.to_string());
                }
            }
            Message::Done { outlived } => return outlived as usize,
            _ => {}
        }
    }
    0
}

impl Venue for RunningContainer {
    fn command(&self) -> (Vec<OsString>, Vec<(&'static str, OsString)>) {
        (self.command.clone(), Vec::new())
    }

    fn folder(&self) -> &Folder {
        &self.folder
    }

    fn ask_for_stacks(&self) -> AskForStacks {
        let requests = self.requests.as_ref().map(Arc::downgrade).unwrap_or_default();
        Box::new(move || {
            if let Some(requests) = requests.upgrade() {
                let _ = (&*requests).write_all(b"\n");
            }
        })
    }

    fn stop_recorders(&mut self) -> usize {
        drop(self.requests.take());
        let outlived = self.receiver.take().and_then(|receiver| receiver.join().ok());
        let _ = self.courier.wait();
        outlived.unwrap_or_default()
    }

    fn why_nothing_was_recorded(&self, status: Option<i32>) -> Note {
        super::why_nothing_was_recorded(status, self.was_given_a_gpu)
    }
}
