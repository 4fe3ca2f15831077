//! `kerntap docker run` and `kerntap docker exec`.
//!
//! Both add only variables to the user's command, and for `run` two mounts. So the image's entrypoint, user and pid 1
//! stay what they were.

mod courier;
mod engine;
mod environment;
mod exec;
mod run;
mod words;

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Result, bail};
use kerntap_trace::{Folder, Note, NoteId, Settings};

pub use self::courier::run as run_courier;
use self::engine::Engine;
use self::words::{Docker, Verb};
use crate::host::shell;
use crate::output::destination::Destination;
use crate::record::venue::Venue;

const USE_A_PACKAGE: &str = "try: kerntap from its wheel or tarball (scripts/package), which needs only glibc 2.17";

pub fn is_client(program: &OsStr) -> bool {
    let name = shell::base_name(program);
    ["docker", "nvidia-docker", "docker-compose"].contains(&name) || words::UNSUPPORTED_CLIENTS.contains(&name)
}

pub fn prepare(command: &[OsString], settings: &Settings, destination: &Destination) -> Result<Box<dyn Venue>> {
    let docker = Docker::read(command)?;
    let engine = Engine::on_this_machine(docker.client)?;
    let settings = Settings { contained: true, ..settings.clone() };
    Ok(match docker.verb {
        Verb::Run => Box::new(run::NewContainer::prepare(&docker, &engine, &settings)?),
        Verb::Exec => Box::new(exec::RunningContainer::prepare(&docker, &engine, &settings, destination)?),
    })
}

/// The id of a running container, and the pid that its first process has here.
pub fn find_container(name: &OsStr) -> Result<(String, u32)> {
    let installed = |client: &&str| shell::exists(client.as_ref());
    if let Some(client) =
        ["docker", "podman", "nerdctl"].into_iter().find(installed).filter(|client| *client != "docker")
    {
        let attach = words::attach_by_pid(client, &shell::typed(&[name.to_owned()]));
        bail!("--container needs Docker, and {client} is not supported\ntry: {attach}");
    }
    let container = Engine::on_this_machine(&["docker".into()])?.running_container(name)?;
    Ok((container.id, container.pid))
}

fn is_locked(_: u32, part: &Path) -> bool {
    Folder::open_part(part).is_ok_and(|file| matches!(file.try_lock_shared(), Err(std::fs::TryLockError::WouldBlock)))
}

fn why_nothing_was_recorded(status: Option<i32>, was_given_a_gpu: bool) -> Note {
    match status {
        Some(125) => {
            Note::new(NoteId::NotStarted, "Docker could not start the program\ntry: the same command without kerntap")
        }
        Some(126 | 127) => Note::new(
            NoteId::NotStarted,
            "a command in the container was not found, or could not be run\ntry: the same command without kerntap",
        ),
        _ if was_given_a_gpu => Note::new(
            NoteId::CudaNeverUsed,
            "no process started in the container used CUDA\ntry: checking that the program runs its work on the GPU",
        ),
        _ => Note::new(
            NoteId::CudaNeverUsed,
            "no process started in the container used CUDA, and Docker was not asked for a GPU\n\
             try: docker run --gpus all, or on a Jetson --runtime nvidia",
        ),
    }
}
