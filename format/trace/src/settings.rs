//! What the launcher asks of the injected library, and how it travels in the environment.

use std::time::Duration;

use crate::CounterRequest;

/// The names of environment variables.
pub mod variables {
    /// The absolute path of the run's [`Folder`](crate::Folder). Without it the library does nothing.
    pub const FOLDER: &str = "KERNTAP_FOLDER";
    /// [`Settings`](crate::Settings), encoded.
    pub const SETTINGS: &str = "KERNTAP_SETTINGS";
    /// Set by the user: the path of the libcupti to use, or `none`.
    pub const CUPTI: &str = "KERNTAP_CUPTI";
    pub const PRELOAD: &str = "LD_PRELOAD";
    pub const CUDA_INJECTION: &str = "CUDA_INJECTION64_PATH";
    pub const NVTX_INJECTION: &str = "NVTX_INJECTION64_PATH";

    /// The file name by which the library is recognised in the three variables above.
    pub const LIBRARY: &str = "libkerntap.so";

    /// Those that give a process's rank, the most specific first.
    pub const RANK: [&str; 5] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

    /// The only ones that a trace holds besides [`RANK`]. Traces get shared, and environments hold secrets.
    pub const RECORDED: [&str; 4] = ["LOCAL_RANK", "WORLD_SIZE", "CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING"];
}

/// Which API calls are recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ApiLevel {
    /// Only the driver's launches, without which a kernel has no thread and no range.
    None,
    /// Those with an [`ApiClass`](crate::ApiClass).
    #[default]
    Key,
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ModeChoice {
    /// Trace where CUPTI can be had, and else sample.
    #[default]
    Auto,
    Trace,
    Sample,
}

/// How the replays of a graph are seen. Sample mode treats `Nodes` as `Sample`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Graphs {
    #[default]
    Nodes,
    /// A few by their nodes, and the rest whole.
    Sample,
    Whole,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub mode: ModeChoice,
    pub graphs: Graphs,
    pub api: ApiLevel,
    /// From the run's first use of CUDA until recording starts.
    pub delay: Duration,
    /// From the start of recording until its end.
    pub duration: Option<Duration>,
    /// Record only between `cudaProfilerStart` and `cudaProfilerStop`.
    pub wait_for_start: bool,
    /// Leave out Python stacks, modules and autograd.
    pub no_python: bool,
    /// Leave out allocations of GPU memory.
    pub no_memory: bool,
    /// Put a progress marker between any two launches.
    pub pinpoint: bool,
    /// A stream is stuck once it has had work and made no progress for this long. With `None` it never is.
    pub stuck_after: Option<Duration>,
    /// Learn the shapes of PyTorch's ops.
    pub shapes: bool,
    /// The launcher is outside the container. It is another user, and a pid means nothing to it: so a part is made
    /// readable by all, and is locked while it is written.
    pub contained: bool,
    pub counters: Option<CounterRequest>,
}

impl Settings {
    pub fn encode(&self) -> String {
        let mut words = vec![format!("api={:?}", self.api), format!("delay={}", self.delay.as_nanos())];
        words.extend([format!("mode={:?}", self.mode), format!("graphs={:?}", self.graphs)]);
        words.extend(self.duration.map(|duration| format!("duration={}", duration.as_nanos())));
        words.extend(self.stuck_after.map(|limit| format!("stuck-after={}", limit.as_nanos())));
        let switches = [
            ("wait", self.wait_for_start),
            ("no-python", self.no_python),
            ("no-memory", self.no_memory),
            ("pinpoint", self.pinpoint),
            ("shapes", self.shapes),
            ("contained", self.contained),
        ];
        words.extend(switches.into_iter().filter(|(_, on)| *on).map(|(word, _)| word.to_owned()));
        let counters =
            self.counters.iter().flat_map(|request| bincode::encode_to_vec(request, bincode::config::standard()));
        // Many metrics have the same terms, and a variable holds only 128 kB.
        let counters = counters.flat_map(|bytes| zstd::bulk::compress(&bytes, 3));
        words.extend(
            counters.map(|bytes| bytes.iter().fold("counters=".to_owned(), |word, byte| word + &format!("{byte:02x}"))),
        );
        words.join(",")
    }

    /// A word that makes no sense is ignored: the library has nobody to complain to.
    pub fn decode(text: &str) -> Self {
        let mut settings = Self::default();
        let nanos = |value: &str| value.parse().ok().map(Duration::from_nanos);
        for word in text.split(',') {
            match word.split_once('=').unwrap_or((word, "")) {
                ("api", "None") => settings.api = ApiLevel::None,
                ("api", "All") => settings.api = ApiLevel::All,
                ("mode", "Trace") => settings.mode = ModeChoice::Trace,
                ("mode", "Sample") => settings.mode = ModeChoice::Sample,
                ("graphs", "Sample") => settings.graphs = Graphs::Sample,
                ("graphs", "Whole") => settings.graphs = Graphs::Whole,
                ("delay", value) => settings.delay = nanos(value).unwrap_or_default(),
                ("duration", value) => settings.duration = nanos(value),
                ("wait", _) => settings.wait_for_start = true,
                ("no-python", _) => settings.no_python = true,
                ("no-memory", _) => settings.no_memory = true,
                ("pinpoint", _) => settings.pinpoint = true,
                ("stuck-after", value) => settings.stuck_after = nanos(value),
                ("shapes", _) => settings.shapes = true,
                ("contained", _) => settings.contained = true,
                ("counters", digits) => settings.counters = decode_counters(digits),
                _ => {}
            }
        }
        settings
    }
}

fn decode_counters(digits: &str) -> Option<CounterRequest> {
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    let bytes = zstd::decode_all(&digits.as_bytes().chunks(2).map(byte).collect::<Option<Vec<u8>>>()?[..]).ok()?;
    Some(bincode::decode_from_slice(&bytes, bincode::config::standard().with_limit::<{ 1 << 24 }>()).ok()?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_survive_the_environment() {
        for (api, mode, graphs) in [
            (ApiLevel::None, ModeChoice::Auto, Graphs::Whole),
            (ApiLevel::Key, ModeChoice::Trace, Graphs::Sample),
            (ApiLevel::All, ModeChoice::Sample, Graphs::Nodes),
        ] {
            let delay = Duration::from_millis(1500);
            let settings = Settings {
                api,
                mode,
                graphs,
                delay,
                duration: Some(Duration::from_nanos(7)),
                wait_for_start: true,
                no_python: true,
                pinpoint: true,
                stuck_after: Some(Duration::from_secs(9)),
                no_memory: true,
                shapes: true,
                contained: true,
                counters: Some(CounterRequest {
                    kind: crate::CounterKind::Metrics,
                    scopes: vec![crate::Scope { kernels: Some("a,b=c".into()), ..Default::default() }],
                    repeat: 2,
                }),
            };
            assert_eq!(Settings::decode(&settings.encode()), settings);
        }
        assert_eq!(Settings::decode(&Settings::default().encode()), Settings::default());
    }
}
