//! `kerntap demo`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use kerntap_analysis::{Filter, Lines};

use crate::arguments::Output;
use crate::commands::run;
use crate::host::driver;
use crate::output::console::say;
use crate::output::destination::Destination;
use crate::output::summary;

/// `kerntap demo -o` on a real GPU.
const RECORDING: &[u8] = include_bytes!("../../assets/demo.ktap");

pub fn run(output: Output) -> Result<ExitCode> {
    let scratch = tempfile::tempdir()
        .map_err(|error| anyhow!("cannot create a temporary folder: {error}\ntry: TMPDIR=FOLDER"))?;
    let destination = match output.pattern {
        Some(_) => Destination::new(&output)?,
        None => Destination::temporary(scratch.path().join("demo.ktap")),
    };
    let Some(why) = driver::why_no_gpu() else {
        let command = vec![std::env::current_exe()?.into(), "demo-workload".into()];
        return run::record(&run::Arguments::of(command, output), &destination);
    };
    say(&format!("no GPU is available because {why}. This is a recording of the demo, made on a real GPU."));
    destination.write(|file| file.write_all(RECORDING))?;
    summary::summarize(destination.path(), &destination.label(), &Filter::default(), Lines::User)?;
    Ok(ExitCode::SUCCESS)
}
