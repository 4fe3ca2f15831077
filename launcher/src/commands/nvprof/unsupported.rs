//! The rest of nvprof's options. Each is refused or warned of by name, unless it asks for what kerntap does anyway.

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Nothing,
    Value,
    /// With the one that is true of kerntap.
    ValueLike(&'static str),
}

#[derive(Clone, Copy)]
enum Outcome {
    /// It asks for output that would be missing. With what to try.
    Refused(&'static str),
    /// It only tunes or labels. With what happens in its place.
    Ignored(&'static str),
}

use Outcome::{Ignored, Refused};
use Takes::{Nothing, Value, ValueLike};

const WITHOUT: Outcome = Refused("the same command without it");
const EVENTS: Outcome =
    Refused("--metrics, because current GPUs no longer have nvprof's events; --query-metrics lists the metrics");
const GAPS: Outcome = Refused("kerntap COMMAND, and kerntap report --view gaps to see what the GPU waits for");
const STALLS: Outcome = Refused("kerntap --stalls COMMAND, or --metrics with a list");
const TOPOLOGY: Outcome = Refused("nvidia-smi topo -m");
const BUFFERS: Outcome = Ignored("kerntap sizes its own buffers");
const NO_HOST: Outcome = Ignored("only CUDA and NVTX are recorded");

/// A name may start with its letter and a bar.
const OPTIONS: &[(&str, Takes, Outcome)] = &[
    ("e|events", Value, EVENTS),
    ("query-events", Nothing, EVENTS),
    ("event-collection-mode", ValueLike("kernel"), Refused("kerntap --utilization COMMAND")),
    ("continuous-sampling-interval", Value, Refused("kerntap --utilization COMMAND")),
    ("aggregate-mode", ValueLike("on"), WITHOUT),
    ("analysis-metrics", Nothing, Refused("--metrics all")),
    ("a|source-level-analysis pc-sampling-period", Value, STALLS),
    ("replay-mode", ValueLike("kernel"), WITHOUT),
    ("skip-kernel-replay-save-restore", ValueLike("off"), Ignored("memory is always restored between passes")),
    ("profile-all-processes", Nothing, Refused("kerntap attach PID")),
    ("dependency-analysis print-dependency-analysis-trace", Nothing, GAPS),
    ("cpu-profiling", ValueLike("off"), GAPS),
    ("cpu-profiling-explain-ccff", Value, WITHOUT),
    (
        "cpu-profiling-frequency cpu-profiling-max-depth cpu-profiling-mode cpu-profiling-percentage-threshold \
         cpu-profiling-scope cpu-profiling-show-ccff cpu-profiling-show-library cpu-profiling-thread-mode \
         cpu-profiling-unwind-stack openacc-summary-mode",
        Value,
        NO_HOST,
    ),
    ("cpu-thread-tracing openacc-profiling openmp-profiling annotate-mpi", ValueLike("off"), NO_HOST),
    ("print-openacc-constructs print-openacc-summary print-openacc-trace print-openmp-summary", Nothing, WITHOUT),
    ("print-nvlink-topology print-pci-topology", Nothing, TOPOLOGY),
    ("system-profiling", ValueLike("off"), Refused("running nvidia-smi dmon alongside the application")),
    ("kernel-latency-timestamps", ValueLike("off"), Ignored("only the start and end of each kernel are recorded")),
    ("track-memory-allocations", ValueLike("off"), Ignored("an allocation is recorded only as a call")),
    ("unified-memory-profiling", ValueLike("off"), Ignored("page faults and migrations are not recorded")),
    ("concurrent-kernels", ValueLike("on"), Ignored("kernels overlap as they do without a profiler")),
    ("device-buffer-size device-cdp-buffer-size profiling-semaphore-pool-size", Value, BUFFERS),
    ("process-name context-name stream-name", Value, Ignored("processes, contexts and streams keep their numbers")),
];

fn options() -> impl Iterator<Item = (Option<char>, &'static str, Takes, Outcome)> {
    OPTIONS.iter().flat_map(|&(names, takes, outcome)| {
        names.split(' ').map(move |name| match name.split_once('|') {
            Some((letter, name)) => (letter.chars().next(), name, takes, outcome),
            None => (None, name, takes, outcome),
        })
    })
}

/// Those that were given, as they were typed.
pub struct Unsupported(Vec<(String, Outcome)>);

impl Unsupported {
    pub fn refuse(&self) -> Result<()> {
        let refused = self.0.iter().filter_map(|(option, outcome)| match outcome {
            Refused(remedy) => Some(format!("nvprof's {option} is not supported\ntry: {remedy}")),
            Ignored(_) => None,
        });
        match &refused.collect::<Vec<_>>()[..] {
            [] => Ok(()),
            messages => bail!("{}", messages.join("\n")),
        }
    }

    pub fn ignored(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|(option, outcome)| match outcome {
            Ignored(why) => Some(format!("{option} is not supported, and has no effect: {why}")),
            Refused(_) => None,
        })
    }
}

impl Args for Unsupported {
    fn augment_args(command: Command) -> Command {
        command.args(options().map(|(letter, name, takes, _)| {
            let action = if takes == Nothing { ArgAction::SetTrue } else { ArgAction::Set };
            Arg::new(name).long(name).short(letter).hide(true).action(action)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Unsupported {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = options().filter_map(|(_, name, takes, outcome)| {
            if takes == Nothing {
                return matches.get_flag(name).then(|| (format!("--{name}"), outcome));
            }
            let value = matches.get_one::<String>(name)?;
            (!matches!(takes, ValueLike(usual) if usual == value)).then(|| (format!("--{name} {value}"), outcome))
        });
        Ok(Self(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}
