//! `kerntap try`.

use std::ffi::{OsStr, OsString};
use std::io;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use kerntap_analysis::{Filter, SourceLine};
use kerntap_report::{Format, trials};

use crate::arguments::{choice, positive_seconds};
use crate::host::shell;
use crate::host::signals::interrupt;
use crate::output::console::{self, say};
use crate::record::docker;
use crate::trial::changes::{CHANGES, Change};
use crate::trial::experiment::Experiment;
use crate::trial::runner::Runner;

#[derive(clap::Args)]
pub struct Arguments {
    /// The changes to try, separated by commas [default: those that the first run suggests]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = changes())]
    changes: Vec<&'static [Change]>,
    /// Measure each run over this many seconds of steady steps, and then end it
    #[arg(long, value_name = "N", default_value = "5", value_parser = positive_seconds, allow_negative_numbers = true)]
    seconds: Duration,
    /// Give up on a run that needs this many seconds beyond that, for starting and compiling
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = positive_seconds)]
    timeout: Duration,
    /// How to print the results
    #[arg(long, default_value = "text", value_parser = choice(&[
        ("text", "A table, and the edits to paste", Format::Text),
        ("csv", "One row for each change", Format::Csv),
        ("json", "The rows, the baseline and the recommended change", Format::Json),
    ]))]
    format: Format,
    /// Compare the steps of this kind, such as validation or prefill [default: the kind that takes the most time]
    #[arg(long, value_name = "NAME")]
    step_kind: Option<String>,
    /// Use the loop that runs this line of Python as the steps
    #[arg(long, value_name = "FILE:LINE")]
    step_at: Option<SourceLine>,
    /// Accepted only to say what to do instead
    #[arg(long, hide = true)]
    sudo: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", help_heading = "Arguments")]
    command: Vec<OsString>,
}

fn changes() -> impl TypedValueParser<Value = &'static [Change]> {
    let each = CHANGES.iter().map(|change| PossibleValue::new(change.name).help(change.about));
    let names = PossibleValuesParser::new(each.chain([PossibleValue::new("all").help("Try every change above")]));
    names.map(|name| CHANGES.iter().find(|change| change.name == name).map_or(&CHANGES[..], std::slice::from_ref))
}

pub fn run(arguments: &Arguments) -> Result<()> {
    refuse_unreachable(arguments)?;
    let Arguments { command, step_kind, step_at, seconds, timeout, format, .. } = arguments;
    let mut changes: Vec<&Change> = Vec::new();
    for change in arguments.changes.iter().copied().flatten() {
        if changes.iter().all(|listed| listed.name != change.name) {
            changes.push(change);
        }
    }
    say("try runs the command several times, and ends each run early with SIGINT\n\
         Whatever the command writes, such as checkpoints or logs, it will write in each run. Ctrl-C stops and prints the results so far.");
    interrupt::catch();
    let filter = Filter { step_kind: step_kind.clone(), step_at: step_at.clone(), ..Filter::default() };
    let runner = Runner::new(command.clone(), filter, *seconds, seconds.saturating_add(*timeout))?;
    let outcome = match Experiment::begin(runner, Some(changes).filter(|changes| !changes.is_empty()))? {
        Some(mut experiment) => {
            let outcome = experiment.carry_out();
            let (result, width) = (experiment.result(), console::width(io::stdout()));
            console::print(io::stdout().lock(), |out| trials::write(&result, *format, width, out)).and(outcome)
        }
        None => {
            say("interrupted during the first run, so nothing was measured");
            Ok(())
        }
    };
    interrupt::die_if_come();
    outcome
}

/// Docker and sudo drop the variables that load the hook, and kerntap could not end the processes behind them.
fn refuse_unreachable(Arguments { command, sudo, .. }: &Arguments) -> Result<()> {
    let (kerntap, name) = (shell::own_path(), shell::base_name(&command[0]));
    if *sudo || name == "sudo" {
        let has_plain_sudo =
            name == "sudo" && command.get(1).is_some_and(|word| !word.as_encoded_bytes().starts_with(b"-"));
        let inner = match name {
            _ if has_plain_sudo => shell::typed(&command[1..]),
            "sudo" => "COMMAND".to_owned(),
            _ => shell::typed(command),
        };
        bail!(
            "try cannot follow a command through sudo, and needs no root itself\n\
             try: kerntap try {inner}\n\
             or, if the program needs root: sudo env PATH=\"$PATH\" {} try {inner}",
            shell::typed(&[kerntap])
        );
    }
    if docker::is_client(&command[0]) {
        let client = if name.starts_with("podman") || name == "nerdctl" { name.split('-').next() } else { None };
        bail!(
            "try cannot follow {name} into a container, so run it inside the container\n\
             try: {} run --rm --gpus all -v {} OPTIONS --entrypoint /kerntap IMAGE try COMMAND",
            client.unwrap_or("docker"),
            shell::typed(&[[kerntap, ":/kerntap:ro".into()].join(OsStr::new(""))])
        );
    }
    Ok(())
}
