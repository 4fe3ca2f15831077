//! Numbers as a person reads them.

use kerntap_analysis::metrics::Form;
pub use kerntap_analysis::units::{bytes, count, scaled};

const BAR_CHARS: usize = 16;

pub fn time(nanos: u64) -> String {
    scaled(nanos as f64, &["ns", "µs", "ms", "s"])
}

pub fn shift(nanos: i64) -> String {
    format!("{}{}", if nanos < 0 { "-" } else { "+" }, time(nanos.unsigned_abs()))
}

pub fn growth(share: f64) -> String {
    format!("{}{}", if share < 0.0 { "-" } else { "+" }, percent(share.abs()))
}

/// A point in time, with enough digits to tell one kernel from the next.
pub fn instant(nanos: u64) -> String {
    format!("{}.{:06} s", nanos / 1_000_000_000, nanos % 1_000_000_000 / 1000)
}

pub fn byte_shift(change: i64) -> String {
    format!("{}{}", if change < 0 { "-" } else { "+" }, bytes(change.unsigned_abs()))
}

pub fn error(percent: f64) -> String {
    format!("±{:.0}%", percent.ceil())
}

pub fn percent(percent: f64) -> String {
    if percent > 0.0 && percent < 9.95 { format!("{percent:.1}%") } else { format!("{percent:.0}%") }
}

pub fn metric(value: f64, form: Form) -> String {
    match form {
        Form::Percent => format!("{value:.1}%"),
        Form::Count if value >= 100.0 || value >= 0.0 && value.fract() == 0.0 => count(value.round() as u64),
        Form::Ratio if value >= 1000.0 => count(value.round() as u64),
        Form::Ratio | Form::Count => format!("{value:.3}"),
        Form::Bytes => bytes(value.round() as u64),
        Form::BytesPerSecond => bytes(value.round() as u64) + "/s",
        Form::PerSecond => scaled(value, &["/s", "k/s", "M/s", "G/s", "T/s", "P/s"]),
        Form::Nanoseconds => time(value.round() as u64),
        Form::Level => format!("{} ({})", Form::level_name(value), value.round()),
    }
}

pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", self::count(count), if count == 1 { one } else { many })
}

pub fn bar(share: f64) -> String {
    let full = (share.clamp(0.0, 1.0) * BAR_CHARS as f64).round() as usize;
    "█".repeat(full) + &"░".repeat(BAR_CHARS - full)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_shows_four_digits() {
        let shown = [0, 999, 1000, 9_996, 999_600, 41_240_000, 7_200_000_000_000].map(time);
        assert_eq!(shown, ["0 ns", "999 ns", "1.00 µs", "10.0 µs", "1.00 ms", "41.2 ms", "7200 s"]);
        assert_eq!([7, 1000, 48_210, 10_000_001].map(count), ["7", "1,000", "48,210", "10,000,001"]);
    }
}
