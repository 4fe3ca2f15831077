//! Finds the loops that a sequence may have, and measures how much of the run each explains.
//!
//! In a loop of N iterations, many tokens occur exactly N times. One of them is the anchor, which cuts the sequence into
//! intervals. The tokens that most intervals have are the loop's body.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;

use super::sequence::{Sequence, Token};

/// So many anchors are tried for each of the reasons to try one.
const ANCHORS_PER_REASON: usize = 10;
/// A loop is measured on about this many intervals, or on fewer if they would have more calls than the second number.
const SAMPLED_INTERVALS: u32 = 64;
const SAMPLED_CALLS: u32 = 1 << 19;
/// Tokens of equal count belong to different loops if they last occur in different parts of the run.
const PARTS_OF_RUN: u64 = 8;

/// Where a token occurs among the launches that no loop has claimed.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub count: u32,
    pub first: u32,
    pub last: u32,
}

pub fn extents(sequence: &Sequence) -> Vec<Extent> {
    let mut extents = vec![Extent::default(); sequence.tokens.len()];
    for (call, token) in sequence.occurrences(0..sequence.end()) {
        let extent = &mut extents[token as usize];
        *extent =
            Extent { count: extent.count + 1, first: if extent.count == 0 { call } else { extent.first }, last: call };
    }
    extents
}

/// Time on the GPU, and on the wall clock.
#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub gpu_ns: f64,
    pub wall_ns: f64,
}

impl Weight {
    pub fn of<'a>(occurrences: impl Iterator<Item = (&'a Token, u32)>) -> Self {
        occurrences.fold(Self::default(), |sum, (token, count)| Self {
            gpu_ns: sum.gpu_ns + token.gpu_ns * f64::from(count),
            wall_ns: sum.wall_ns + token.wall_ns * f64::from(count),
        })
    }

    /// The mean of its shares of the GPU time and of the wall time, from 0 to 1.
    pub fn share_of(self, whole: Self) -> f64 {
        let wall = self.wall_ns / whole.wall_ns.max(1.0);
        if whole.gpu_ns > 0.0 { wall.midpoint(self.gpu_ns / whole.gpu_ns) } else { wall }
    }
}

pub struct Candidate {
    pub anchor: u32,
    pub extent: Extent,
    /// How many tokens occur exactly as often as the anchor.
    pub support: u32,
    /// Each token of the body, with how often a usual iteration has it.
    pub body: HashMap<u32, u32>,
    /// The interval of median length, and its length in occurrences.
    pub usual: Range<u32>,
    pub length: u32,
    /// Whether the body makes up most of the usual interval.
    pub is_cohesive: bool,
    /// Whether most iterations synchronize.
    pub synchronizes: bool,
    /// Of all its iterations.
    pub weight: Weight,
}

impl Candidate {
    pub fn iterations(&self) -> u32 {
        self.extent.count
    }

    pub fn tokens<'a>(&self, sequence: &'a Sequence) -> impl Iterator<Item = &'a Token> {
        self.body.keys().map(|id| sequence.token(*id))
    }

    /// How many iterations of another loop one of this loop's has.
    pub fn repeats(&self, inner: &Self) -> u32 {
        self.body.get(&inner.anchor).copied().unwrap_or(0)
    }
}

/// Tokens that occur equally often, and end in the same part of the run.
struct Group {
    anchor: u32,
    tokens: u32,
    wall_ns: f64,
    has_optimizer: bool,
}

/// `may_anchor` is asked for each token, by its id.
pub fn candidates(sequence: &Sequence, extents: &[Extent], may_anchor: impl Fn(u32) -> bool) -> Vec<Candidate> {
    let mut groups: HashMap<(u32, u64), Group> = HashMap::default();
    for (id, (token, extent)) in (0..).zip(sequence.tokens.iter().zip(extents)) {
        if extent.count < 2 || !may_anchor(id) {
            continue;
        }
        let key = (extent.count, u64::from(extent.last) * PARTS_OF_RUN / u64::from(sequence.end()));
        let group = groups.entry(key).or_insert(Group { anchor: id, tokens: 0, wall_ns: 0.0, has_optimizer: false });
        let rank = |id: u32| (sequence.token(id).has_guessed_place, extents[id as usize].first);
        if rank(id) < rank(group.anchor) {
            group.anchor = id;
        }
        group.tokens += 1;
        group.wall_ns += token.wall_ns * f64::from(extent.count);
        group.has_optimizer |= token.starts_optimizer;
    }

    // An outer loop may have little time of its own, and the real loop may be short beside the tuning before it.
    let reasons: [&dyn Fn(&Group) -> u64; 4] = [
        &|group| group.wall_ns as u64,
        &|group| group.tokens.into(),
        &|group| if group.has_optimizer { group.wall_ns as u64 } else { 0 },
        &|group| extents[group.anchor as usize].last.into(),
    ];
    let mut groups: Vec<Group> = groups.into_values().collect();
    let mut chosen = Vec::new();
    for reason in reasons {
        groups.sort_by_key(|group| (reason(group), Reverse(group.anchor)));
        let worth_trying = groups.iter().rev().take(ANCHORS_PER_REASON).take_while(|group| reason(group) > 0).count();
        chosen.extend(groups.drain(groups.len() - worth_trying..));
    }
    let intervals = sample_intervals(sequence, extents, &chosen);
    let measure = |(group, intervals): (&Group, Vec<_>)| measure(sequence, extents, group, &intervals);
    chosen.iter().zip(intervals).filter_map(measure).collect()
}

/// For each group, some of the intervals between two occurrences of its anchor.
fn sample_intervals(sequence: &Sequence, extents: &[Extent], groups: &[Group]) -> Vec<Vec<Range<u32>>> {
    struct Sampler {
        seen: u32,
        /// Each interval is taken with a chance of one in this many, so that no pattern in the program is missed.
        stride: u32,
        open: Option<u32>,
        intervals: Vec<Range<u32>>,
    }
    let sampler = |group: &Group| {
        let Extent { count, first, last } = extents[group.anchor as usize];
        let wanted = (SAMPLED_CALLS / ((last - first) / count + 1)).clamp(SAMPLED_INTERVALS / 8, SAMPLED_INTERVALS);
        Sampler { seen: 0, stride: (count / wanted).max(1), open: None, intervals: Vec::new() }
    };
    let mut samplers: Vec<Sampler> = groups.iter().map(sampler).collect();
    let mut places = vec![usize::MAX; sequence.tokens.len()];
    groups.iter().enumerate().for_each(|(place, group)| places[group.anchor as usize] = place);
    for (call, token) in sequence.occurrences(0..sequence.end()) {
        let Some(sampler) = samplers.get_mut(places[token as usize]) else { continue };
        sampler.intervals.extend(sampler.open.take().map(|start| start..call));
        sampler.seen += 1;
        // Multiples of the golden ratio are spread evenly, and have no period.
        if sampler.seen.wrapping_mul(0x9e37_79b9) <= u32::MAX / sampler.stride {
            sampler.open = Some(call);
        }
    }
    samplers.into_iter().map(|sampler| sampler.intervals).collect()
}

fn measure(sequence: &Sequence, extents: &[Extent], group: &Group, intervals: &[Range<u32>]) -> Option<Candidate> {
    let extent = extents[group.anchor as usize];
    // For each token, how many intervals have it, and the last of them.
    let mut presence = vec![(0, usize::MAX); sequence.tokens.len()];
    let (mut lengths, mut synchronizing) = (Vec::new(), 0);
    for (index, interval) in intervals.iter().enumerate() {
        let mut length = 0u32;
        for (_, token) in sequence.occurrences(interval.clone()) {
            let (count, last) = &mut presence[token as usize];
            *count += usize::from(std::mem::replace(last, index) != index);
            length += 1;
        }
        lengths.push((length, index));
        synchronizing += usize::from(sequence.synchronizes(interval.clone()));
    }
    lengths.sort_unstable();
    let (length, usual) = *lengths.get(lengths.len().checked_sub(1)? / 2)?;
    let usual = intervals[usual].clone();

    let is_in_body = |id: &u32| {
        2 * presence[*id as usize].0 > intervals.len()
            && 4 * u64::from(extents[*id as usize].count) >= 3 * u64::from(extent.count)
    };
    let mut body: HashMap<u32, u32> = (0..sequence.tokens.len() as u32).filter(is_in_body).map(|id| (id, 0)).collect();
    let mut in_body = 0;
    for (_, token) in sequence.occurrences(usual.clone()) {
        if let Some(count) = body.get_mut(&token) {
            *count += 1;
            in_body += 1;
        }
    }
    body.values_mut().for_each(|count| *count = (*count).max(1));
    let occurrences = |(id, each): (&u32, &u32)| {
        (sequence.token(*id), each.saturating_mul(extent.count).min(extents[*id as usize].count))
    };
    Some(Candidate {
        anchor: group.anchor,
        extent,
        support: group.tokens,
        weight: Weight::of(body.iter().map(occurrences)),
        body,
        usual,
        length,
        is_cohesive: 2 * in_body > length,
        synchronizes: 2 * synchronizing > intervals.len(),
    })
}
