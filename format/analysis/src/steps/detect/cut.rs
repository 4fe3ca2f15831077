//! Cuts a loop into its iterations, and leaves out what runs between them.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::candidates::Candidate;
use super::sequence::Sequence;
use crate::profile::StackId;
use crate::{LineId, Process, Profile};

/// A scrap has less than one part in this many of the launches of a usual iteration.
const SCRAP_PART: usize = 20;

/// One end of an iteration: a token that occurs once between the anchor and that end, and what lies beyond it.
#[derive(Clone, Copy)]
struct Edge {
    landmark: u32,
    /// How many occurrences a usual iteration has from the anchor to this end, and how many of them lie past the landmark.
    reach: usize,
    beyond: usize,
    /// The landmark's place in the program may be wrong, so it counts only near where it is expected.
    is_guessed: bool,
}

impl Edge {
    /// `tokens` lead away from the anchor, which is not among them.
    fn of(one: &Candidate, sequence: &Sequence, tokens: &[u32]) -> Self {
        let mut counts: HashMap<u32, u32> = HashMap::default();
        tokens.iter().for_each(|token| *counts.entry(*token).or_default() += 1);
        // Another thread's launches, such as a prefetcher's, come at no fixed place.
        let (thread, token) = (sequence.token(one.anchor).thread, |id: &u32| sequence.token(*id));
        let is_in_order = |id: &u32| token(id).thread == thread || token(id).backward || token(&one.anchor).backward;
        let is_landmark = |id: &u32| counts[id] == 1 && one.body.contains_key(id) && is_in_order(id);
        let reach = tokens.iter().rposition(|id| one.body.contains_key(id)).map_or(0, |last| last + 1);
        match tokens.iter().rposition(is_landmark) {
            Some(place) => {
                let (landmark, is_guessed) = (tokens[place], token(&tokens[place]).has_guessed_place);
                Self { landmark, reach, beyond: reach - place - 1, is_guessed }
            }
            None => Self { landmark: one.anchor, reach, beyond: reach, is_guessed: false },
        }
    }

    /// The iteration's outermost call on this side. `onwards` gives the occurrences that lead away from the anchor.
    fn find<I: Iterator<Item = (u32, u32)>>(self, one: &Candidate, anchor: u32, onwards: impl Fn(u32) -> I) -> u32 {
        let in_body = |(_, token): &(u32, u32)| one.body.contains_key(token);
        // A landmark beyond several passes through the body belongs to a loop that shares code with this one.
        let is_in_this_iteration = |distance: usize| {
            let mut seen = HashSet::default();
            let once = onwards(anchor).take(distance).filter(|(_, token)| one.body.get(token) == Some(&1));
            distance <= 2 * self.reach
                || !self.is_guessed && 2 * once.filter(|(_, token)| !seen.insert(*token)).count() < distance
        };
        let landmark = match self.landmark == one.anchor {
            true => Some(anchor),
            false => (onwards(anchor).enumerate().find(|(_, (_, token))| *token == self.landmark))
                .and_then(|(distance, (call, _))| is_in_this_iteration(distance).then_some(call)),
        };
        // Without the landmark, the iteration was cut off or took another path.
        let (from, left) = landmark.map_or((anchor, self.reach), |call| (call, self.beyond));
        onwards(from).take(left).filter(in_body).last().map_or(from, |(call, _)| call)
    }
}

/// The calls of each iteration, from its first launch up to the first launch after it.
pub fn cut(profile: &Profile, process: &Process, sequence: &Sequence, one: &Candidate) -> Vec<Range<u32>> {
    let usual: Vec<(u32, u32)> = sequence.occurrences(one.usual.clone()).collect();
    let seam = seam_at_other_loop(sequence, one, &usual)
        .or_else(|| seam_by_lines(profile, process, &usual))
        .unwrap_or_else(|| seam_by_first_iteration(sequence, one, &usual));
    let tail = Edge::of(one, sequence, &Vec::from_iter(usual[1..seam].iter().map(|(_, token)| *token)));
    let lead = Edge::of(one, sequence, &Vec::from_iter(usual[seam..].iter().rev().map(|(_, token)| *token)));

    let anchors = sequence.occurrences(one.extent.first..one.extent.last + 1).filter(|(_, token)| *token == one.anchor);
    let mut anchors = anchors.map(|(call, _)| call).peekable();
    let mut iterations: Vec<Range<u32>> = Vec::with_capacity(one.iterations() as usize);
    while let Some(anchor) = anchors.next() {
        // An iteration never reaches into another loop's.
        let (previous_end, next) = (iterations.last().map_or(0, |last| last.end), anchors.peek().copied());
        let floor =
            (previous_end..anchor).rfind(|call| sequence.is_claimed(*call)).map_or(previous_end, |call| call + 1);
        let limit = next.unwrap_or(sequence.end());
        let limit = (anchor..limit).find(|call| sequence.is_claimed(*call)).unwrap_or(limit);

        let mut start = lead.find(one, anchor, |from| sequence.occurrences(floor..from).rev());
        let last = tail.find(one, anchor, |from| sequence.occurrences(from + 1..limit));
        let end = sequence.occurrences(last + 1..limit).next().map_or(limit, |(call, _)| call);
        // An inferred call site can make the first launches of another loop's iteration look like one of this loop.
        let is_scrap = || sequence.occurrences(start..end).count() * SCRAP_PART < one.length as usize;
        if process.is_sampled && end < sequence.end() && sequence.is_claimed(end) && is_scrap() {
            continue;
        }
        // Where an iteration begins or ends with an inner loop, that may have run longer than usual.
        if let Some(previous) = iterations.last_mut().filter(|previous| previous.end == floor && floor < start) {
            let between = || sequence.occurrences(floor..start);
            let foreign = between().filter(|(_, token)| !one.body.contains_key(token)).count();
            let is_more_of_it = 10 * foreign <= between().count() && between().count() <= 2 * one.length as usize;
            if is_more_of_it && lead.beyond > tail.beyond {
                start = floor;
            } else if is_more_of_it && tail.beyond > 0 {
                previous.end = start;
            }
        }
        iterations.push(start..end);
    }
    iterations
}

/// The seam is the place in the usual interval, counted in occurrences, at which the next iteration begins. If another
/// loop runs between the iterations, as decoding does between prefills, it is there.
fn seam_at_other_loop(sequence: &Sequence, one: &Candidate, usual: &[(u32, u32)]) -> Option<usize> {
    let claimed = one.usual.clone().find(|call| sequence.is_claimed(*call))?;
    Some(usual.partition_point(|(call, _)| *call < claimed))
}

/// In the Python function that has the loop, the line number falls furthest where an iteration begins.
fn seam_by_lines(profile: &Profile, process: &Process, usual: &[(u32, u32)]) -> Option<usize> {
    let callers = || usual.iter().map(|(call, _)| process.caller(&process.calls[*call as usize])).enumerate();
    let mut threads: HashMap<_, usize> = HashMap::default();
    for (_, caller) in callers().filter(|(_, caller)| caller.stack.is_some() && !caller.backward) {
        *threads.entry(caller.thread).or_default() += 1;
    }
    let (thread, _) = threads.into_iter().max_by_key(|(thread, count)| (*count, thread.0))?;
    let stacks = callers().filter(|(_, caller)| caller.thread == thread);
    let stacks: Vec<(usize, StackId)> = stacks.filter_map(|(place, caller)| Some((place, caller.stack?))).collect();

    let distinct: HashSet<StackId> = stacks.iter().map(|(_, stack)| *stack).collect();
    let outermost_first = |stack: StackId| (stack, Vec::from_iter(profile.frames(stack)).into_iter().rev().collect());
    let frames: Frames = distinct.into_iter().map(outermost_first).collect();
    let rejoined = if process.is_sampled { from_rejoining(&frames, stacks.first()?.1) } else { None };
    let place = (rejoined.and_then(|frames| furthest_fall(profile, &stacks, &frames)))
        .or_else(|| furthest_fall(profile, &stacks, &frames))?;
    Some(if place == 0 { usual.len() } else { place })
}

/// The lines of each stack, the outermost first.
type Frames = HashMap<StackId, Vec<LineId>>;

fn first_difference(frames: &Frames, first: &[LineId]) -> Option<usize> {
    (0..first.len()).find(|depth| frames.values().any(|other| other.get(*depth) != first.get(*depth)))
}

/// An inferred stack may be from a time when the loop was called from elsewhere, such as a check before training. Such
/// stacks part, and meet again at the line that runs the loop's body. This gives each from that line on.
fn from_rejoining(frames: &Frames, first: StackId) -> Option<Frames> {
    let (first, depth) = (&frames[&first], first_difference(frames, &frames[&first])?);
    let from_line = |line: &LineId| {
        let rest = |lines: &[LineId]| {
            Some(lines[lines.iter().skip(depth).position(|other| other == line)? + depth..].to_vec())
        };
        frames.iter().map(|(stack, lines)| Some((*stack, rest(lines)?))).collect()
    };
    first[depth..].iter().find_map(from_line)
}

/// The place in the interval before which the line number falls furthest, in the first frame in which the stacks differ.
fn furthest_fall(profile: &Profile, stacks: &[(usize, StackId)], frames: &Frames) -> Option<usize> {
    let first = &frames[&stacks.first()?.1];
    let depth = first_difference(frames, first)?;
    let function = profile.line(first[depth]);
    let number = |(place, stack): &(usize, StackId)| {
        let line = profile.line(*frames[stack].get(depth)?);
        ((line.file, line.function) == (function.file, function.function)).then_some((*place, line.number))
    };
    let numbers: Vec<(usize, u32)> = stacks.iter().map(number).collect::<Option<_>>()?;

    let falls = numbers.iter().zip(numbers.iter().cycle().skip(1));
    let falls = falls.map(|((_, before), (place, after))| (before.saturating_sub(*after), *place));
    let (furthest, place) = falls.clone().max()?;
    let is_clear = furthest > 0 && falls.filter(|(fall, _)| *fall == furthest).count() == 1;
    is_clear.then_some(place)
}

/// No iteration lies before the first, so the body's tokens just before the first anchor are those that lead up to it.
fn seam_by_first_iteration(sequence: &Sequence, one: &Candidate, usual: &[(u32, u32)]) -> usize {
    let before = sequence.occurrences(0..one.extent.first).rev().take(usual.len() - 1).map(|(_, token)| token);
    let before: Vec<u32> = before.take_while(|token| one.body.contains_key(token)).collect();
    let leading: HashSet<u32> = before.iter().copied().collect();
    usual.len() - usual.iter().rev().take(before.len()).take_while(|(_, token)| leading.contains(token)).count()
}
