//! Host time by API call.

use foldhash::HashMap;

use crate::{NameId, Selection, Tally};

pub struct ApiStats {
    pub name: NameId,
    pub tally: Tally,
}

pub fn api(selection: &Selection) -> Vec<ApiStats> {
    let mut tallies: HashMap<NameId, Tally> = HashMap::default();
    for part in &selection.parts {
        let process = part.process;
        for call in
            part.calls().filter(|call| process.was_seen(call) || process.has_sampled_calls && process.was_made(call))
        {
            // Of a sampled launch, only the end is known.
            let span = process.call_span(call).filter(|_| process.was_seen(call));
            tallies.entry(process.caller(call).name).or_default().add(span);
        }
        if process.has_sampled_calls && !part.is_narrowed() {
            for (name, tally) in &process.unlisted_calls {
                tallies.entry(*name).or_default().merge(*tally);
            }
        }
    }
    let mut stats: Vec<_> = tallies.into_iter().map(|(name, tally)| ApiStats { name, tally }).collect();
    stats.sort_by_key(|api| (api.tally.rank(), selection.profile.name(api.name)));
    stats
}
