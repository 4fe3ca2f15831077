//! Time by kernel.

use crate::median::median;
use crate::{KernelId, Selection, Tally};

pub struct KernelStats {
    pub id: KernelId,
    pub tally: Tally,
    pub median_ns: Option<u64>,
}

pub fn kernels(selection: &Selection) -> Vec<KernelStats> {
    let profile = selection.profile;
    let executions = || {
        selection.parts.iter().flat_map(|part| {
            // A replay whose nodes are summed in its place has an empty tally.
            let ops =
                part.ops().filter(|op| part.process.folded.is_empty() || part.tallies()[op.work as usize].count > 0);
            ops.filter_map(|op| Some((part.process.work(op).kernel()?.0 as usize, part.process.span(op))))
        })
    };
    let mut tallies = vec![Tally::default(); profile.kernels.len()];
    for (_, work, tally) in selection.works() {
        if let Some(kernel) = work.kernel() {
            tallies[kernel.0 as usize].merge(tally);
        }
    }

    let listed = selection.parts.iter().map(|part| part.process.ops.len()).sum();
    let mut durations: Vec<_> = tallies.iter().map(|tally| Durations::for_tally(tally, listed)).collect();
    executions().for_each(|(kernel, span)| {
        if let Some(span) = span {
            durations[kernel].push(span.duration());
        }
    });

    let stats = tallies.into_iter().zip(durations).zip(0..).filter(|((tally, _), _)| tally.count > 0);
    let mut stats: Vec<_> =
        stats.map(|((tally, all), id)| KernelStats { id: KernelId(id), tally, median_ns: all.median() }).collect();
    stats.sort_by_key(|kernel| (kernel.tally.rank(), profile.name(profile.kernels[kernel.id.0 as usize].mangled)));
    stats
}

/// What an exact median needs, in whichever form is smallest.
enum Durations {
    /// How often each duration came, from the shortest on.
    Counted(u64, Vec<u32>),
    Narrow(Vec<u32>),
    Wide(Vec<u64>),
}

impl Durations {
    /// A tally may count executions that are not listed. No more than `listed` are.
    fn for_tally(tally: &Tally, listed: usize) -> Self {
        let (count, spread) = (listed.min(tally.timed as usize), (tally.max - tally.min) as usize);
        match u32::try_from(tally.max) {
            _ if spread < count => Self::Counted(tally.min, vec![0; spread + 1]),
            Ok(_) => Self::Narrow(Vec::with_capacity(count)),
            Err(_) => Self::Wide(Vec::with_capacity(count)),
        }
    }

    fn push(&mut self, duration: u64) {
        match self {
            Self::Counted(shortest, counts) => counts[(duration - *shortest) as usize] += 1,
            Self::Narrow(all) => all.push(duration as u32),
            Self::Wide(all) => all.push(duration),
        }
    }

    fn median(self) -> Option<u64> {
        match self {
            Self::Counted(shortest, counts) => {
                let all: usize = counts.iter().map(|count| *count as usize).sum();
                let sorted =
                    || (shortest..).zip(&counts).flat_map(|(time, count)| std::iter::repeat_n(time, *count as usize));
                Some(sorted().nth(all.checked_sub(1)? / 2)?.midpoint(sorted().nth(all / 2)?))
            }
            Self::Narrow(mut all) => median(&mut all),
            Self::Wide(mut all) => median(&mut all),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Span;

    #[test]
    fn every_form_gives_the_exact_median() {
        let long = 1 << 40;
        let cases: [(&[u64], _); 5] = [
            (&[], None),
            (&[7, 9, 7, 9], Some(8)),
            (&[5, 5, 6], Some(5)),
            (&[900, 100, 300, 500], Some(400)),
            (&[1, long, long + 2], Some(long)),
        ];
        for (times, expected) in cases {
            let mut tally = Tally::default();
            times.iter().for_each(|&end| tally.add(Some(Span { start: 0, end })));
            let mut durations = Durations::for_tally(&tally, times.len());
            times.iter().for_each(|time| durations.push(*time));
            assert_eq!(durations.median(), expected, "{times:?}");
        }
    }
}
