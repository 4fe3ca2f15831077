//! Time by name: of the process, of each GPU, and of each NVTX range.

use std::cmp::Reverse;
use std::io::{self, Write};

use kerntap_analysis::Tally;
use kerntap_analysis::events::Totals;

use super::grid::{Cell, Column, Grid, Unit};
use super::names::UNKNOWN;
use super::numbers::Quantity;
use super::options::Options;
use super::page::Page;
use crate::escape::inert;

type Rows = Vec<(String, Tally)>;
type Time = fn(&Tally) -> Option<u64>;

const TIMES: [(&str, Time); 4] = [
    ("Time", Tally::total_ns),
    ("Avg", |tally| tally.mean_ns().map(|mean| mean as u64)),
    ("Min", Tally::min_ns),
    ("Max", Tally::max_ns),
];

impl Page<'_> {
    pub(super) fn summary(&self, out: &mut dyn Write) -> io::Result<()> {
        self.table(None, &self.process_events.totals(), self.options, out)?;
        self.ranges(out)
    }

    pub(super) fn summary_per_gpu(&self, out: &mut dyn Write) -> io::Result<()> {
        for (device, totals) in self.process_events.totals_by_device() {
            writeln!(out, "\n{}Device \"{}\"", self.prefix, inert(self.device(device).as_deref().unwrap_or(UNKNOWN)))?;
            self.table(None, &totals, Options { api: false, ..self.options }, out)?;
        }
        if self.options.api {
            writeln!(out)?;
            self.table(None, &self.process_events.totals(), Options { gpu: false, ..self.options }, out)?;
        }
        Ok(())
    }

    fn ranges(&self, out: &mut dyn Write) -> io::Result<()> {
        let (prefix, mut ranges) = (&self.prefix, self.process_events.range_totals());
        let text = |name| self.profile.name(name);
        ranges.sort_by_key(|range| (range.thread, range.domain.is_none(), range.domain.map(text), text(range.name)));
        let mut before = None;
        for range in &ranges {
            let (thread, domain) = (range.thread, self.names.optional(range.domain));
            if before.is_none() {
                writeln!(out, "\n{prefix}NVTX result:")?;
            }
            if before.is_none_or(|(known, _)| known != thread) {
                writeln!(
                    out,
                    "{prefix}  Thread \"{}\" (id = {thread})",
                    inert(self.names.optional(range.thread_name))
                )?;
            }
            if before != Some((thread, domain)) && !domain.is_empty() {
                writeln!(out, "{prefix}    Domain \"{}\"", inert(domain))?;
            }
            before = Some((thread, domain));
            let name = self.profile.name(range.name);
            writeln!(out, "{prefix}      Range \"{}\"", inert(name))?;
            self.table(Some((name.to_owned(), range.host)), &range.inside, self.options, out)?;
            writeln!(out)?;
        }
        Ok(())
    }

    fn table(
        &self,
        range: Option<(String, Tally)>,
        totals: &Totals,
        shown: Options,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let work = totals.gpu.iter().map(|(kind, tally)| (self.names.work(*kind), *tally));
        let calls = totals.api.iter().filter(|(name, _)| self.shows_call(**name));
        let calls = calls.map(|(name, tally)| (self.profile.name(*name).to_owned(), *tally));
        let sections = [
            shown.gpu.then(|| ("GPU activities", "kernels", sorted(work))),
            shown.api.then(|| ("API calls", "API activities", sorted(calls))),
        ];
        let sections: Vec<_> = sections.into_iter().flatten().collect();
        // The first section that has rows chooses the units for all. In a range, only the GPU's can.
        let first = sections.iter().map(|(.., rows)| &rows[..]).find(|rows| !rows.is_empty());
        let grid = self.grid(first.filter(|_| shown.gpu || range.is_none()).unwrap_or_default());
        let place = if range.is_some() { " in this range" } else { "" };

        let mut has_head = false;
        let range = range.map(|row| ("Range:", "", vec![row]));
        for (title, what, rows) in range.into_iter().chain(sections) {
            if rows.is_empty() {
                writeln!(out, "No {what} were profiled{place}.")?;
            } else if !std::mem::replace(&mut has_head, true) {
                grid.head(out)?;
            }
            let all: f64 = rows.iter().filter_map(|(_, tally)| tally.total_ns()).map(|time| time as f64).sum();
            for (index, (name, tally)) in rows.into_iter().enumerate() {
                let title = match index {
                    _ if grid.csv => title.to_owned(),
                    0 => format!("{}:", title.trim_end_matches(':')),
                    _ => String::new(),
                };
                let share = tally.total_ns().filter(|_| all > 0.0).map(|time| time as f64 / all * 100.0);
                let [total, mean, min, max] = TIMES.map(|(_, time)| Cell::amount(time(&tally)));
                let (share, count) = (share.map_or(Cell::None, Cell::Percent), Cell::bare(Some(tally.count)));
                grid.row(
                    [Cell::Text(title.into()), share, total, count, mean, min, max, Cell::Text(name.into())],
                    out,
                )?;
            }
        }
        Ok(())
    }

    fn grid(&self, rows: &[(String, Tally)]) -> Grid<'static> {
        let [total, mean, min, max] =
            TIMES.map(|(title, time)| Column::of(title, 8, Quantity::Time, rows.iter().filter_map(|row| time(&row.1))));
        let share = Column { title: "Time(%)", width: 7, unit: Unit::Percent };
        let (kind, count, name) = (Column::plain("Type", 16), Column::plain("Calls", 8), Column::plain("Name", 4));
        Grid::new(vec![kind, share, total, count, mean, min, max, name], self.options)
    }
}

fn sorted(rows: impl Iterator<Item = (String, Tally)>) -> Rows {
    let mut rows: Rows = rows.collect();
    rows.sort_by(|a, b| (Reverse(a.1.total_ns()), &a.0).cmp(&(Reverse(b.1.total_ns()), &b.0)));
    rows
}
