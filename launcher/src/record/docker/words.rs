//! Docker's command line.

use std::ffi::{OsStr, OsString};

use anyhow::{Result, anyhow, bail, ensure};

use crate::host::options::{Grammar, Options};
use crate::host::shell;

const GLOBAL: Grammar = Grammar {
    switches: "-D|--debug --tls --tlsverify -v|--version -h|--help",
    valued: "--config -c|--context -H|--host -l|--log-level --tlscacert --tlscert --tlskey",
};

/// Those of `exec` are among those of `run`.
const RUN: Grammar = Grammar {
    switches: "-d|--detach --disable-content-trust --help --init -i|--interactive --no-healthcheck --oom-kill-disable \
        --privileged -P|--publish-all -q|--quiet --read-only --rm --sig-proxy -t|--tty --use-api-socket",
    valued: "--add-host --annotation -a|--attach --blkio-weight --blkio-weight-device --cap-add --cap-drop \
        --cgroup-parent --cgroupns --cidfile --cpu-count --cpu-percent --cpu-period --cpu-quota --cpu-rt-period \
        --cpu-rt-runtime -c|--cpu-shares --cpus --cpuset-cpus --cpuset-mems --detach-keys --device \
        --device-cgroup-rule --device-read-bps --device-read-iops --device-write-bps --device-write-iops --dns \
        --dns-opt --dns-option --dns-search --domainname --entrypoint -e|--env --env-file --expose --gpus \
        --group-add --health-cmd --health-interval --health-retries --health-start-interval \
        --health-start-period --health-timeout -h|--hostname --io-maxbandwidth --io-maxiops --ip --ip6 --ipc \
        --isolation --kernel-memory -l|--label --label-file --link --link-local-ip --log-driver --log-opt \
        --mac-address -m|--memory --memory-reservation --memory-swap --memory-swappiness --mount --name --net \
        --net-alias --network --network-alias --oom-score-adj --pid --pids-limit --platform -p|--publish --pull \
        --restart --runtime --security-opt --shm-size --stop-signal --stop-timeout --storage-opt --sysctl \
        --tmpfs --ulimit -u|--user --userns --uts -v|--volume --volume-driver --volumes-from -w|--workdir",
};

/// Their containers do not inherit kerntap's variables, so running them as a plain program would record nothing.
pub const UNSUPPORTED_CLIENTS: [&str; 4] = ["podman", "podman-remote", "podman-compose", "nerdctl"];

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Run,
    Exec,
}

pub struct Docker<'a> {
    /// The program, and the options that choose its engine.
    pub client: &'a [OsString],
    pub verb: Verb,
    pub options: Options<'a>,
    /// The image, or the container.
    pub target: &'a OsStr,
}

impl<'a> Docker<'a> {
    pub fn read(words: &'a [OsString]) -> Result<Self> {
        let client = shell::base_name(&words[0]);
        ensure!(!UNSUPPORTED_CLIENTS.contains(&client), unsupported_client(client.trim_end_matches("-compose")));
        ensure!(client != "docker-compose", compose_recipe("docker-compose"));
        let unknown = |option| {
            anyhow!(
                "kerntap does not recognize the Docker option {option:?}\n\
                 try: writing it as --NAME=VALUE, or --NAME=true"
            )
        };
        let global = GLOBAL.read(&words[1..], |_| false).map_err(unknown)?;
        let rest = global.operands.split_first().filter(|(first, _)| *first == "container");
        let rest = rest.map_or(global.operands, |(_, rest)| rest);
        let verb = match rest.first().map(|verb| verb.to_string_lossy()).as_deref() {
            Some("run") => Verb::Run,
            Some("exec") => Verb::Exec,
            Some("compose") => bail!(compose_recipe("docker compose")),
            _ => bail!(
                "only docker run and docker exec are supported\n\
                 try: kerntap docker run IMAGE COMMAND, or kerntap docker exec CONTAINER COMMAND\n\
                 {ATTACH}"
            ),
        };
        let options = RUN.read(&rest[1..], |_| false).map_err(unknown)?;
        let (target, command) = options.operands.split_first().filter(|_| !options.is_on("--help")).ok_or(anyhow!(
            "Docker was given nothing to run\n\
             try: kerntap docker run IMAGE COMMAND, or kerntap docker exec CONTAINER COMMAND"
        ))?;
        ensure!(
            verb == Verb::Run || !command.is_empty(),
            "docker exec was given no command\ntry: adding one after {target:?}"
        );
        ensure!(
            !options.is_on("--detach"),
            "with -d, Docker returns before the program has run\n\
             try: the same command without -d, and with & at the end\n\
             {ATTACH}"
        );
        Ok(Self { client: &words[..=global.words.len()], verb, options, target })
    }

    /// The same command with more options, which come last and so prevail.
    pub fn with(&self, mounts: &[OsString], variables: Vec<(&str, OsString)>) -> Vec<OsString> {
        let verb = if self.verb == Verb::Run { "run" } else { "exec" };
        let variables =
            variables.into_iter().map(|(name, value)| [format!("--env={name}=").into(), value].join(OsStr::new("")));
        let variables: Vec<OsString> = variables.collect();
        [self.client, &[verb.into()], self.options.words, mounts, &variables, &["--".into()], self.options.operands]
            .concat()
    }
}

const ATTACH: &str = "or, once it runs: kerntap attach --sudo --container NAME";

/// The value of `-v` that puts this program at /kerntap.
fn own_mount() -> String {
    shell::typed(&[[shell::own_path(), ":/kerntap:ro".into()].join(OsStr::new(""))])
}

pub fn attach_by_pid(client: &str, container: &str) -> String {
    format!("kerntap attach --sudo \"$({client} inspect --format '{{{{.State.Pid}}}}' {container})\"")
}

fn unsupported_client(client: &str) -> String {
    format!(
        "{client} is not supported: kerntap can record inside a container only through Docker\n\
         try: {client} run --rm -v {} -v \"$PWD:/traces\" OPTIONS --entrypoint /kerntap IMAGE run -o \
         /traces/trace.ktap COMMAND\n\
         where COMMAND starts with the image's own entrypoint, if it has one\n\
         or, once it runs: {}",
        own_mount(),
        attach_by_pid(client, "NAME")
    )
}

fn compose_recipe(compose: &str) -> String {
    let mount = own_mount();
    format!(
        "Compose is not supported because it starts containers from its own file\n\
         try: {compose} run --rm -v {mount} -v \"$PWD:/traces\" --user \"$(id -u):$(id -g)\" --entrypoint /kerntap \
         SERVICE run -o /traces/trace.ktap COMMAND\n\
         where COMMAND starts with the service's own entrypoint, if it has one\n\
         or, once it is up: kerntap attach --sudo --container \"$({compose} ps -q SERVICE)\""
    )
}
