use std::io;

use kerntap_analysis::advice::{Advice, Confidence, advice, is_measurable};
use kerntap_analysis::{Selection, command_line};

use super::cells;
use crate::escape::inert;
use crate::render::page::Page;
use crate::render::units::time;
use crate::table::{Cell, Table, table};

const MAX_COMMAND_BYTES: usize = 160;

pub fn table<'a>(selection: &'a Selection) -> Table<'a> {
    let profile = selection.profile;
    table! {
        for advice in advice(selection);
        id "" => Cell::Text(advice.id.into()),
        saving_ns "" => Cell::nanos(advice.saves_time().then_some(advice.saving_ns as u64)),
        file "" => cells::file(profile, advice.line),
        line "" => cells::line(profile, advice.line),
        finding "" => Cell::Text(advice.finding.clone().into()),
        action "" => Cell::Text(advice.action.clone().into()),
        confidence "" => Cell::Text(advice.confidence.as_str().into()),
    }
}

/// Sentences do not fit in columns. Promises come first, and the items are numbered through both headings.
pub fn text(selection: &Selection, top: Option<usize>, page: &mut Page) -> io::Result<bool> {
    write(selection, advice(selection), top, page)
}

/// Like [`text`], for advice that has already been worked out.
pub fn write(selection: &Selection, mut advice: Vec<Advice>, top: Option<usize>, page: &mut Page) -> io::Result<bool> {
    let profile = selection.profile;
    let has_advice = !advice.is_empty();
    let offers_try = is_measurable(selection, &advice);
    advice.truncate(top.unwrap_or(usize::MAX));
    let period = if selection.typical().1.is_some() { "per step" } else { "in this run" };
    let mut numbers = 1..;
    for group in advice.chunk_by(|a, b| a.confidence == b.confidence) {
        let (heading, bound) = match (group[0].confidence, group.iter().filter(|one| one.saves_time()).count()) {
            (Confidence::High, 0 | 1) => ("Do this first", "Saves "),
            (Confidence::High, _) => ("Do this first (the savings overlap)", "Saves "),
            (Confidence::Low, _) => ("Worth trying", "May save "),
        };
        page.paragraph(heading)?;
        for (advice, number) in group.iter().zip(&mut numbers) {
            let place = cells::place(profile, advice.line).map(|place| format!(" ({})", inert(&place)));
            let (saving, finding) = (time(advice.saving_ns as u64), inert(&advice.finding));
            let gain = if advice.saves_time() { format!("{bound}{saving} {period}: ") } else { String::new() };
            page.line(&format!("{number}. {gain}{finding}{}.", place.unwrap_or_default()), 3)?;
            page.line(&format!("   {}.", inert(&advice.action)), 3)?;
        }
    }
    if offers_try {
        page.line(&format!("Measure these without editing: {}", inert(&how_to_try(&profile.command))), 2)?;
    }
    Ok(has_advice)
}

fn how_to_try(command: &[String]) -> String {
    if command.first().is_some_and(|program| matches!(program.rsplit('/').next(), Some("docker" | "nvidia-docker"))) {
        return "run kerntap try inside the container".to_owned();
    }
    // A command that was cut short could not be pasted.
    let line = Some(command_line(command)).filter(|line| (1..=MAX_COMMAND_BYTES).contains(&line.len()));
    format!("kerntap try {}", line.as_deref().unwrap_or("COMMAND"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn try_is_not_offered_in_front_of_docker() {
        let offer = |line: &str| super::how_to_try(&Vec::from_iter(line.split(' ').map(str::to_owned)));
        assert_eq!(offer("python docker"), "kerntap try python docker");
        assert_eq!(offer("/usr/bin/docker run image"), "run kerntap try inside the container");
    }
}
