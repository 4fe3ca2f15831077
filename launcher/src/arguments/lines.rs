//! The option that chooses which Python frame gives work its line.

use clap::{Args, ValueEnum};
use kerntap_analysis::Lines;

// It goes with the filters, but takes effect while a trace is read.
// This is not a doc comment, because clap would show that as the description of each subcommand.
#[derive(Args, Clone, Copy, Default)]
pub struct LineOption {
    /// Show only lines of your own code (user), or also lines inside libraries (inner)
    #[arg(long, value_name = "user|inner", default_value = "user", hide_possible_values = true)]
    lines: Choice,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Choice {
    #[default]
    User,
    Inner,
}

impl LineOption {
    pub fn get(self) -> Lines {
        match self.lines {
            Choice::User => Lines::User,
            Choice::Inner => Lines::Inner,
        }
    }
}
