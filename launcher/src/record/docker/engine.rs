//! Questions to the Docker engine, through the user's own client.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value;

use crate::host::shell;

pub struct Engine {
    client: Vec<OsString>,
}

pub struct Container {
    pub id: String,
    pub pid: u32,
    pub variables: Vec<String>,
    pub was_given_a_gpu: bool,
}

pub struct Image {
    pub architecture: String,
    pub variables: Vec<String>,
}

impl Engine {
    pub fn on_this_machine(client: &[OsString]) -> Result<Self> {
        let engine = Self { client: client.to_vec() };
        if !shell::exists(&client[0]) {
            bail!("cannot find {:?}\ntry: its full path, or installing Docker", client[0]);
        }
        // This reads only the client's settings. Before Docker 19.03 there are no contexts.
        let context = engine.ask(["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]).ok();
        let address = context.or_else(|| std::env::var("DOCKER_HOST").ok()).unwrap_or_default();
        ensure!(
            address.trim().is_empty() || address.starts_with("unix://"),
            "cannot record through the remote Docker engine at {}, which may not have access to this machine's \
             files\n\
             try: scp {} HOST: && ssh -t HOST ./kerntap docker run IMAGE COMMAND",
            address.trim(),
            shell::typed(&[shell::own_path()])
        );
        Ok(engine)
    }

    pub fn command<S: AsRef<OsStr>>(&self, words: impl IntoIterator<Item = S>) -> Command {
        let mut command = Command::new(&self.client[0]);
        command.args(&self.client[1..]).args(words).stdin(Stdio::null());
        command
    }

    /// For a command that works beside the program, and must outlive a Ctrl-C.
    pub fn background_command<S: AsRef<OsStr>>(&self, words: impl IntoIterator<Item = S>) -> Command {
        let mut command = self.command(words);
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// What the command prints, or its complaint.
    pub fn ask<S: AsRef<OsStr>>(&self, words: impl IntoIterator<Item = S>) -> Result<String, String> {
        answer(self.command(words).output())
    }

    /// `None` if there is no such thing.
    fn inspect(&self, kind: &str, name: &OsStr) -> Result<Option<Value>> {
        match self.ask([kind.as_ref(), "inspect".as_ref(), "--".as_ref(), name]) {
            Ok(text) => Ok(serde_json::from_str::<Value>(&text)?.get_mut(0).map(Value::take)),
            Err(why) if why.to_lowercase().contains(&format!("no such {kind}")) => Ok(None),
            Err(why) if why.contains("permission denied") => {
                bail!("you lack permission to use Docker: {why}\ntry: {}", shell::again_with_sudo())
            }
            Err(why) => bail!("Docker cannot look up {name:?}: {why}\ntry: docker info"),
        }
    }

    pub fn running_container(&self, name: &OsStr) -> Result<Container> {
        let found =
            self.inspect("container", name)?.ok_or(anyhow!("there is no container {name:?}\ntry: docker ps --all"))?;
        let (state, host) = (&found["State"], &found["HostConfig"]);
        let status = state["Status"].as_str().unwrap_or("not running");
        if status != "running" {
            let verb = match status {
                "paused" => "unpause",
                "created" | "exited" => "start",
                _ => "logs",
            };
            let remedy = shell::typed(self.client.iter().chain(&[verb.into(), name.to_owned()]));
            bail!("the container {name:?} is {status}\ntry: {remedy}");
        }
        let is_set = |key: &str| host[key].as_array().is_some_and(|list| !list.is_empty());
        Ok(Container {
            id: found["Id"].as_str().unwrap_or_default().to_owned(),
            pid: state["Pid"].as_u64().and_then(|pid| pid.try_into().ok()).unwrap_or_default(),
            variables: variables(&found),
            was_given_a_gpu: is_set("DeviceRequests") || is_set("Devices") || host["Runtime"] == "nvidia",
        })
    }

    /// Pulls it first where `docker run` would, with this value of `--pull`.
    pub fn image(&self, name: &OsStr, pull: Option<&OsStr>, platform: Option<&OsStr>) -> Result<Image> {
        let mut found = self.inspect("image", name)?;
        if pull.map_or(found.is_none(), |pull| pull == "always" || pull == "missing" && found.is_none()) {
            let mut command = self.command(["pull"]);
            command.args(platform.into_iter().flat_map(|platform| ["--platform".as_ref(), platform]));
            let pulled = command.arg("--").arg(name).stdout(io::stderr()).status()?.success();
            ensure!(pulled, "Docker could not pull {name:?}\ntry: docker images, or docker login");
            found = self.inspect("image", name)?;
        }
        let found = found.ok_or(anyhow!("there is no image {name:?}\ntry: docker images"))?;
        Ok(Image {
            architecture: found["Architecture"].as_str().unwrap_or_default().to_owned(),
            variables: variables(&found),
        })
    }
}

pub fn answer(output: io::Result<std::process::Output>) -> Result<String, String> {
    let output = output.map_err(|error| error.to_string())?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(one_line(&(text(&output.stderr) + &text(&output.stdout))))
    }
}

pub fn one_line(text: &str) -> String {
    text.lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.starts_with("WARNING"))
        .unwrap_or("no reason given")
        .to_owned()
}

fn variables(inspected: &Value) -> Vec<String> {
    inspected["Config"]["Env"].as_array().into_iter().flatten().filter_map(Value::as_str).map(Into::into).collect()
}
