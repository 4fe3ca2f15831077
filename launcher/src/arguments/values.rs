//! Parsers for the values of options.

use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use kerntap_report::Format;

pub fn choice<T: Copy + Send + Sync>(values: &'static [(&str, &str, T)]) -> impl TypedValueParser<Value = T> {
    let names = PossibleValuesParser::new(values.iter().map(|(name, help, _)| PossibleValue::new(name).help(help)));
    names.try_map(|given| values.iter().find(|(name, ..)| *name == given).map(|value| value.2).ok_or("unknown"))
}

pub fn format() -> impl TypedValueParser<Value = Format> {
    choice(&[
        ("text", "Formatted for a terminal", Format::Text),
        ("csv", "Every row; the health line goes to standard error", Format::Csv),
        ("json", "Every row, plus the recording's health and totals", Format::Json),
    ])
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|time| u64::try_from(time.as_nanos()).is_ok()).ok_or("expected a number of seconds, such as 2.5")
}

pub fn positive_seconds(text: &str) -> Result<Duration, &'static str> {
    Some(seconds(text)?).filter(|duration| !duration.is_zero()).ok_or("the duration must be more than 0 seconds")
}

pub fn timeout(text: &str) -> Result<Duration, &'static str> {
    Some(seconds(text)?).filter(|duration| !duration.is_zero()).ok_or("expected more than 0 seconds, such as 30")
}
