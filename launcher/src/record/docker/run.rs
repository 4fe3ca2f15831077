//! `docker run`: the library and the folder for the parts are mounted.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use kerntap_trace::{Folder, Note, NoteId, Settings, variables};

use super::engine::Engine;
use super::environment::Environment;
use super::words::Docker;
use crate::host::signals;
use crate::host::{places, shell};
use crate::record::library::{self, Library};
use crate::record::venue::{self, Venue, environment};

const LIBRARY_INSIDE: &str = "/.kerntap/library";
const FOLDER_INSIDE: &str = "/.kerntap/parts";
/// A container that is kept mounts them again whenever it starts, so the place should outlast a reboot.
const PLACES: [&str; 4] = ["~/.cache", "/var/tmp", "/tmp", "~"];

/// Docker's name for this machine's architecture, and the path of glibc's loader.
const PLATFORM: (&str, &str) = if cfg!(target_arch = "aarch64") {
    ("arm64", "/lib/ld-linux-aarch64.so.1")
} else {
    ("amd64", "/lib64/ld-linux-x86-64.so.2")
};

pub struct NewContainer {
    command: Vec<OsString>,
    folder: Folder,
    was_given_a_gpu: bool,
    has_glibc: bool,
}

enum Trial {
    Loads,
    /// No CUDA program can run in it, and the library does it no harm.
    WithoutGlibc,
    /// The program would die of the library.
    Unfit(String),
}

impl NewContainer {
    pub fn prepare(docker: &Docker, engine: &Engine, settings: &Settings) -> Result<Self> {
        let options = &docker.options;
        let image = engine.image(docker.target, options.value("--pull"), options.value("--platform"))?;
        ensure!(
            image.architecture == PLATFORM.0,
            "the image is for {}, but this kerntap is for {}\n\
             try: kerntap's package for that architecture, inside the image",
            image.architecture,
            PLATFORM.0
        );
        let inherited = Environment::new(image.variables, options)?;
        signals::hold();
        let attempt = |place: &Path| {
            let (library, enclosure) = (library::unpack_in(place)?, places::private_folder(place, "")?);
            // Any user of the container may write in it. The folder around it keeps out this machine's other users.
            let parts = enclosure.path().join("parts");
            fs::create_dir(&parts)?;
            fs::set_permissions(&parts, Permissions::from_mode(0o777))?;
            let mounts = [mount(library.folder(), LIBRARY_INSIDE, "ro,z"), mount(&parts, FOLDER_INSIDE, "z")];
            Ok((try_to_load(docker, engine, &mounts)?, Folder::begin(parts)?, mounts, enclosure))
        };
        let (trial, folder, mounts, enclosure) = places::first(&places::list(&PLACES), attempt).map_err(|reasons| {
            anyhow!(
                "cannot mount kerntap's library in the container ({reasons})\n\
                 try: TMPDIR=FOLDER, with a folder that Docker's engine sees under the same path"
            )
        })?;
        if let Trial::Unfit(why) = trial {
            bail!("the image cannot load this build of kerntap: {why}\n{}", super::USE_A_PACKAGE);
        }
        let _ = enclosure.keep();
        let variables =
            environment::variables(&Library::at(LIBRARY_INSIDE), FOLDER_INSIDE.as_ref(), settings, |name| {
                inherited.get(name)
            });
        let was_given_a_gpu = ["--gpus", "--runtime", "--device"].iter().any(|option| options.value(option).is_some())
            || shell::base_name(&docker.client[0]) == "nvidia-docker";
        let has_glibc = matches!(trial, Trial::Loads);
        Ok(Self { command: docker.with(&mounts, variables), folder, was_given_a_gpu, has_glibc })
    }
}

/// Unlike `--mount`, this form lets the container start again after its source has gone.
fn mount(source: &Path, target: &str, flags: &str) -> OsString {
    ["--volume=".as_ref(), source.as_os_str(), format!(":{target}:{flags}").as_ref()].join(OsStr::new(""))
}

/// Has the image's loader resolve the library, in a container of its own. The error is a reason to try another place.
fn try_to_load(docker: &Docker, engine: &Engine, mounts: &[OsString]) -> io::Result<Trial> {
    let library = format!("{LIBRARY_INSIDE}/{}", variables::LIBRARY);
    let mut words: Vec<OsString> =
        ["run", "--rm", "--network=none", "--user=0", "--env=LD_PRELOAD=", "--entrypoint", PLATFORM.1]
            .map(Into::into)
            .into();
    for name in ["--platform", "--userns"] {
        words.extend(docker.options.value(name).into_iter().flat_map(|value| [name.into(), value.to_owned()]));
    }
    words.extend_from_slice(mounts);
    words.extend(["--".into(), docker.target.into(), "--list".into(), OsString::from(&library)]);
    let Err(why) = engine.ask(words) else { return Ok(Trial::Loads) };
    let lacks_dependency =
        why.contains("cannot open shared object file") && !why.contains(&format!("libraries: {library}"));
    match why {
        _ if why.contains("version `") || lacks_dependency => {
            Ok(Trial::Unfit(why.rsplit(&format!("{library}: ")).next().unwrap_or(&why).to_owned()))
        }
        _ if why.contains(PLATFORM.1) && why.contains("no such file") => Ok(Trial::WithoutGlibc),
        _ => Err(io::Error::other(why)),
    }
}

impl Venue for NewContainer {
    fn command(&self) -> (Vec<OsString>, Vec<(&'static str, OsString)>) {
        (self.command.clone(), Vec::new())
    }

    fn folder(&self) -> &Folder {
        &self.folder
    }

    fn stop_recorders(&mut self) -> usize {
        venue::stop_recorders(&self.folder, super::is_locked)
    }

    fn why_nothing_was_recorded(&self, status: Option<i32>) -> Note {
        match self.has_glibc {
            true => super::why_nothing_was_recorded(status, self.was_given_a_gpu),
            false => Note::new(
                NoteId::CudaNeverUsed,
                "the image has no glibc, which CUDA needs\ntry: an image based on Ubuntu",
            ),
        }
    }

    fn clear(&self) {
        let _ = self.folder.path().parent().map(fs::remove_dir_all);
    }
}
