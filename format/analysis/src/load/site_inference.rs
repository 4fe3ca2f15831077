//! In a sampled recording only bursts of launches have a stack. This infers the call sites of the others.
//!
//! A loop makes the same launches again, so each launch without a stack is matched to an exemplar, a launch that had
//! one. The next launch is expected to match the exemplar's successor. If it does not, the launches before it and after
//! it decide whether the thread is still at that place, is at another that is known, or runs code that had no stack.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use kerntap_trace::ThreadId;

use super::call_sites::CallSite;
use crate::interner::Interner;
use crate::loop_map::LoopMap;

/// The lengths of history that are compared. The longest spans the equal blocks of a large model.
const LENGTHS: [usize; 7] = [4096, 1024, 256, 64, 16, 4, 1];
/// At this many exemplars the tables are cleared, which bounds their memory.
const MAX_EXEMPLARS: usize = 1 << 18;
const BASE: u64 = 0x9e37_79b9_7f4a_7c15;
/// How many upcoming launches are compared when one is not the expected one.
pub const LOOK_AHEAD: usize = 32;
/// So many of them have to match for the thread to count as still at its place, with at most so many launches left out.
const MIN_NEARBY_MATCHES: usize = 8;
const MAX_LEFT_OUT: usize = 3;
/// This many launches in a row may have other kernels, as the matmuls of one backward op do.
const MAX_REPLACED: usize = 3;
/// A thread gives up a place that has fitted badly this many times, unless many expected launches lay in between.
const MAX_DOUBT: usize = 16 * DOUBT_PER_MISFIT;
const DOUBT_PER_MISFIT: usize = 16;
/// This many launches with the same kernels are taken to be the same code, whatever their shapes.
const LONG_MATCH: usize = 32;
/// After a shorter match, the launch and this many after it must have shapes that are known, or that are known to vary.
const FAMILIAR_AHEAD: usize = 4;
/// At most this many launches are corrected when a thread turns out to be on another path, and only back to a pause that
/// is this many times as long as any other among them.
const MAX_LEAD_UP: usize = 256;
const CLEAR_PAUSE: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Launched {
    pub kernel: u32,
    /// The same for launches of one kernel with the same grid and block, on the same stream.
    pub shape: u32,
}

#[derive(Default)]
pub struct Inferred {
    pub call_site: CallSite,
    /// If the thread has turned out to be on another path: the sites that its last launches have there, the latest first.
    pub earlier: Vec<CallSite>,
}

/// An exemplar that an unexpected launch may stand for.
#[derive(Clone, Copy)]
struct Match {
    exemplar: u32,
    /// How many launches up to it have the same kernels, and how many after it.
    history: usize,
    matches: usize,
}

/// A launch that had a stack.
struct Exemplar {
    thread: ThreadId,
    launch: Launched,
    call_site: u32,
    /// The launch before it on its thread, if that had a stack too.
    previous: Option<u32>,
    /// The next launch of its thread, if that had a stack too.
    next: Option<u32>,
    /// An earlier exemplar that followed the same call sites: the same launch in the previous iteration.
    twin: Option<u32>,
}

#[derive(Default)]
struct ThreadHistory {
    kernels: History,
    sites: History,
    /// The exemplar of the thread's last launch, and whether that is the launch itself.
    last: Option<(u32, bool)>,
    /// How many of its last launches have followed one path of exemplars, and how many have had no stack.
    on_path: usize,
    inferred: usize,
    /// Its last launch got no call site.
    is_lost: bool,
    /// It rises whenever the thread keeps its place although another fits far better, and falls with each expected launch.
    doubt: usize,
}

#[derive(Default)]
pub struct SiteInference {
    exemplars: Vec<Exemplar>,
    sites: Interner<CallSite>,
    by_kernels: HashMap<u64, u32>,
    by_sites: HashMap<u64, u32>,
    shapes: HashSet<u32>,
    /// The kernels that have been launched at a known place with another shape than its exemplar's.
    varying: HashSet<u32>,
    threads: LoopMap<ThreadId, ThreadHistory>,
}

impl SiteInference {
    /// Launches must come in the order in which each thread made them.
    pub fn learn(&mut self, thread: ThreadId, launch: Launched, call_site: CallSite) {
        let Launched { kernel, shape } = launch;
        if self.exemplars.len() == MAX_EXEMPLARS {
            *self = Self::default();
        }
        let (history, index) = (self.threads.or_default(thread), self.exemplars.len() as u32);
        // An op's shapes are carried apart from this, and mark the steps in which they were learnt.
        let call_site = self.sites.intern(CallSite { op: None, ..call_site });
        history.kernels.push(kernel);
        history.sites.push(call_site);
        self.by_kernels.extend(history.kernels.keys().map(|(_, key)| (key, index)));
        let twin = history.sites.keys().map(|(_, key)| self.by_sites.insert(key, index)).fold(None, Option::or);
        let previous = history.last.replace((index, true)).and_then(|(last, had_stack)| had_stack.then_some(last));
        if let Some(previous) = previous {
            self.exemplars[previous as usize].next = Some(index);
        }
        (history.on_path, history.inferred, history.is_lost, history.doubt) = (LONG_MATCH, 0, false, 0);
        self.shapes.insert(shape);
        self.exemplars.push(Exemplar { thread, launch, call_site, previous, next: None, twin });
    }

    /// `upcoming` gives the thread's next launches, as far as they are at hand.
    #[inline]
    pub fn infer(&mut self, thread: ThreadId, launch: Launched, upcoming: impl FnOnce() -> Vec<Launched>) -> Inferred {
        if self.exemplars.is_empty() {
            return Inferred::default();
        }
        let history = self.threads.or_default(thread);
        history.kernels.push(launch.kernel);
        history.inferred += 1;
        let expected = history.last.and_then(|(last, _)| successor(&self.exemplars, last));
        if let Some(index) = expected
            && let Exemplar { launch: known, call_site, .. } = self.exemplars[index as usize]
            && known.kernel == launch.kernel
            && (history.on_path >= LONG_MATCH || known == launch && !history.is_lost)
        {
            if known != launch {
                self.varying.insert(launch.kernel);
            }
            (history.last, history.on_path) = (Some((index, false)), history.on_path + 1);
            history.doubt = history.doubt.saturating_sub(1);
            history.sites.push(call_site);
            return Inferred { call_site: self.sites[call_site as usize], earlier: Vec::new() };
        }
        self.infer_unexpected(thread, launch, expected, &upcoming())
    }

    #[cold]
    fn infer_unexpected(
        &mut self,
        thread: ThreadId,
        launch: Launched,
        expected: Option<u32>,
        ahead: &[Launched],
    ) -> Inferred {
        let Some(history) = self.threads.get(&thread) else { return Inferred::default() };
        let site_of = |index: u32| self.exemplars[index as usize].call_site;
        let elsewhere = self.best_by_history(history, launch, expected, ahead);
        // Equal blocks run the same code, so a better match in another block does not show that the thread is there.
        // A whole backward pass may have one line and no stack, though, so a place that keeps failing is given up.
        let code = |index: u32| {
            let CallSite { stack, line, .. } = self.sites[site_of(index) as usize];
            (stack, line)
        };
        let is_in_equal_block =
            |nearby: &Match, other: Match| code(other.exemplar) == code(nearby.exemplar) && history.doubt < MAX_DOUBT;
        let nearby = self.best_nearby(history, launch, expected, ahead).filter(|nearby| {
            elsewhere.is_some_and(|other| is_in_equal_block(nearby, other))
                || nearby.matches >= MIN_NEARBY_MATCHES.max(elsewhere.map_or(0, |other| other.matches + 1))
        });

        let (mut earlier, mut on_path) = (Vec::new(), history.on_path);
        let call_site = match (nearby, elsewhere) {
            (Some(nearby), _) => Some(site_of(nearby.exemplar)),
            (None, Some(other)) => {
                // Other code may launch the same kernels. A shape that no stack was seen with is a sign of that.
                let is_familiar =
                    |one: &Launched| self.shapes.contains(&one.shape) || self.varying.contains(&one.kernel);
                // So is another thread: autograd's fills a tensor with the same kernel as the program's own code does.
                let is_own = self.exemplars[other.exemplar as usize].thread == thread;
                let is_same_code = other.history + other.matches >= LONG_MATCH
                    || is_own && is_familiar(&launch) && ahead.iter().take(FAMILIAR_AHEAD).all(is_familiar);
                let has_jumped = Some(other.exemplar) != expected;
                on_path = if has_jumped { other.history } else { on_path + 1 };
                if is_same_code && has_jumped {
                    earlier = self.lead_up(history, other.exemplar);
                }
                is_same_code.then(|| site_of(other.exemplar))
            }
            (None, None) => None,
        };
        let history = self.threads.or_default(thread);
        history.doubt = match (nearby, elsewhere) {
            (Some(nearby), Some(other)) if 2 * nearby.matches < other.matches => history.doubt + DOUBT_PER_MISFIT,
            (Some(_), _) => history.doubt,
            (None, _) => 0,
        };
        history.last = nearby.or(elsewhere).map(|found| found.exemplar).or(expected).map(|index| (index, false));
        (history.on_path, history.is_lost) = (on_path, call_site.is_none());
        history.sites.push(call_site.unwrap_or(u32::MAX));
        Inferred { call_site: call_site.map_or_else(CallSite::default, |site| self.sites[site as usize]), earlier }
    }

    /// A library picks its kernels by the size of their input. So the launch may replace the expected one, be an extra
    /// one of the last call site, or come after a few that were left out.
    fn best_nearby(
        &self,
        history: &ThreadHistory,
        launch: Launched,
        expected: Option<u32>,
        ahead: &[Launched],
    ) -> Option<Match> {
        let (last, _) = history.last.filter(|_| history.on_path >= LONG_MATCH)?;
        let later = std::iter::successors(expected, |index| successor(&self.exemplars, *index)).skip(1);
        let later =
            later.take(MAX_LEFT_OUT).filter(|index| self.exemplars[*index as usize].launch.kernel == launch.kernel);
        let candidates = expected.into_iter().chain([last]).chain(later);
        best(candidates.map(|index| self.look_ahead(index, 0, ahead)))
    }

    fn best_by_history(
        &self,
        history: &ThreadHistory,
        launch: Launched,
        expected: Option<u32>,
        ahead: &[Launched],
    ) -> Option<Match> {
        let expected = expected.filter(|index| self.exemplars[*index as usize].launch.kernel == launch.kernel);
        let found = history.kernels.keys().filter_map(|(length, key)| Some((*self.by_kernels.get(&key)?, length)));
        let candidates = expected.map(|index| (index, history.on_path)).into_iter().chain(found);
        best(candidates.map(|(index, length)| self.look_ahead(index, length, ahead)))
    }

    /// Counts the upcoming kernels that follow the exemplar too, up to the first few in a row that do not.
    fn look_ahead(&self, exemplar: u32, history: usize, ahead: &[Launched]) -> Match {
        let path = std::iter::successors(Some(exemplar), |index| successor(&self.exemplars, *index)).skip(1);
        let (mut matches, mut misses) = (0, 0);
        for (next, index) in ahead.iter().zip(path) {
            let is_match = self.exemplars[index as usize].launch.kernel == next.kernel;
            (matches, misses) = if is_match { (matches + 1, 0) } else { (matches, misses + 1) };
            if misses > MAX_REPLACED {
                break;
            }
        }
        Match { exemplar, history, matches }
    }

    /// The call sites before the exemplar, nearest first, for as long as the thread's last inferred launches had their kernels.
    fn lead_up(&self, history: &ThreadHistory, exemplar: u32) -> Vec<CallSite> {
        let previous = |exemplar: &Exemplar| Some(&self.exemplars[exemplar.previous? as usize]);
        let before = std::iter::successors(previous(&self.exemplars[exemplar as usize]), |exemplar| previous(exemplar));
        let before = (1..history.inferred.min(MAX_LEAD_UP)).zip(before);
        let alike = before.take_while(|(distance, exemplar)| history.kernels.had(exemplar.launch.kernel, *distance));
        alike.map(|(_, exemplar)| self.sites[exemplar.call_site as usize]).collect()
    }
}

#[inline]
fn successor(exemplars: &[Exemplar], exemplar: u32) -> Option<u32> {
    let twins = std::iter::successors(Some(exemplar), |exemplar| exemplars[*exemplar as usize].twin);
    twins.take(LENGTHS.len()).find_map(|exemplar| exemplars[exemplar as usize].next)
}

/// The first of those with the most matches.
fn best(candidates: impl Iterator<Item = Match>) -> Option<Match> {
    candidates.min_by_key(|found| std::cmp::Reverse(found.matches))
}

/// How many launches a thread has already made on the path that it has turned out to be on. Two paths may share kernels,
/// as training and validation share their first convolution, and the host pauses where it changes from one to the other.
/// `starts` has the start of the latest launch, and then of those before it.
pub fn launches_since_pause(starts: &[u64]) -> usize {
    let mut pauses = Vec::from_iter(starts.windows(2).map(|pair| pair[0].saturating_sub(pair[1])).zip(0..));
    pauses.sort_unstable();
    match pauses[..] {
        [.., (second, _), (longest, count)] if longest / CLEAR_PAUSE > second => count,
        _ => 0,
    }
}

/// Rolling hashes of the most recent values, one for each of [`LENGTHS`].
#[derive(Default)]
struct History {
    /// The polynomial hash of all values up to each of the last ones.
    prefixes: VecDeque<u64>,
}

impl History {
    #[inline]
    fn push(&mut self, value: u32) {
        if self.prefixes.is_empty() {
            self.prefixes.push_back(0);
        } else if self.prefixes.len() > LENGTHS[0] {
            self.prefixes.pop_front();
        }
        let last = self.prefixes.back().copied().unwrap_or(0);
        self.prefixes.push_back(Self::extend(last, value));
    }

    #[inline]
    fn extend(prefix: u64, value: u32) -> u64 {
        let scrambled = (u64::from(value) + 1).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(29);
        prefix.wrapping_mul(BASE).wrapping_add(scrambled)
    }

    /// Whether this was the value so many before the last.
    fn had(&self, value: u32, distance: usize) -> bool {
        let before = self.prefixes.len().checked_sub(distance + 2);
        before.is_some_and(|before| Self::extend(self.prefixes[before], value) == self.prefixes[before + 1])
    }

    /// Each with its length, the longest first.
    fn keys(&self) -> impl Iterator<Item = (usize, u64)> {
        let last = self.prefixes.len() - 1;
        LENGTHS.into_iter().filter(move |length| *length <= last).map(move |length| {
            let before = self.prefixes[last - length].wrapping_mul(BASE.wrapping_pow(length as u32));
            (length, self.prefixes[last].wrapping_sub(before) ^ length as u64)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::LineId;
    use crate::load::call_sites::Owner;

    const THREAD: ThreadId = ThreadId(1);

    fn at(line: u32) -> CallSite {
        CallSite { line: Some(LineId(line)), ..CallSite::default() }
    }

    fn plain(kernel: u32) -> Launched {
        Launched { kernel, shape: kernel }
    }

    fn infer_all(inference: &mut SiteInference, launches: &[Launched]) -> Vec<Inferred> {
        let ahead = |index: usize| launches[index + 1..].iter().take(LOOK_AHEAD).copied().collect();
        (0..launches.len()).map(|index| inference.infer(THREAD, launches[index], || ahead(index))).collect()
    }

    fn having_learnt(launches: impl Iterator<Item = (u32, CallSite)>) -> SiteInference {
        let mut inference = SiteInference::default();
        for (kernel, call_site) in launches {
            inference.learn(THREAD, plain(kernel), call_site);
        }
        inference
    }

    /// Learns so many launches of a loop of (kernel, line), and counts how many of the next turns' get a wrong line.
    fn mistakes(turn: &[(u32, u32)], learnt: usize, interruption: &[u32]) -> usize {
        let mut launches = turn.iter().cycle();
        let mut inference = having_learnt(launches.by_ref().take(learnt).map(|(kernel, line)| (*kernel, at(*line))));
        let rest = Vec::from_iter(launches.take(20 * turn.len()));
        let kernels = interruption.iter().chain(rest.iter().map(|(kernel, _)| kernel));
        let inferred = infer_all(&mut inference, &Vec::from_iter(kernels.map(|kernel| plain(*kernel))));
        inferred[interruption.len()..]
            .iter()
            .zip(rest)
            .filter(|(found, (_, line))| found.call_site != at(*line))
            .count()
    }

    #[test]
    fn equal_blocks_keep_their_own_places() {
        let blocks = (0..300).map(|line| (line % 3, line));
        let turn: Vec<_> = [(7, 1000)].into_iter().chain(blocks).chain([(8, 1001); 9]).collect();
        for learnt in [2 * turn.len() + 1, 3 * turn.len() - 4, 1000] {
            assert_eq!(mistakes(&turn, learnt, &[]), 0);
            assert!(mistakes(&turn, learnt, &[2, 2, 99, 0]) < turn.len());
        }
    }

    #[test]
    fn one_kernel_for_every_layer_is_still_told_apart() {
        assert_eq!(mistakes(&[(0, 1), (0, 2), (0, 2), (0, 3), (0, 4)], 2048, &[]), 0);
    }

    #[test]
    fn an_expert_that_gets_the_matmul_of_another_keeps_its_layer() {
        let step = |matmul: &dyn Fn(u32) -> u32| {
            let expert = |expert: u32| {
                let owner = Owner::Module(kerntap_trace::LayerId(expert));
                [1, 2, matmul(expert), 3, 4].map(|kernel| (kernel, CallSite { owner, ..at(7) }))
            };
            Vec::from_iter([(0, at(1))].into_iter().chain((0..16).flat_map(expert)))
        };
        let (learnt, shuffled) = (step(&|expert| 100 + expert), step(&|expert| 100 + (expert * 7 + 3) % 16));
        let mut inference = having_learnt(learnt.repeat(3).into_iter());
        let launches = Vec::from_iter(shuffled.repeat(3).into_iter().map(|(kernel, _)| plain(kernel)));
        let inferred = infer_all(&mut inference, &launches);
        assert!(inferred.iter().zip(shuffled.repeat(2)).all(|(found, (_, site))| found.call_site == site));
    }

    /// The backward pass of a library's network has one line and no stack, and a live view starts anywhere in it.
    #[test]
    fn a_thread_that_resumes_elsewhere_in_similar_blocks_finds_its_place() {
        let layer = |block: u32, unit: u32| [1, 2, 3, 10 + block / 4 * 3 + unit, 3, 40 + block / 4, 4];
        let kernels = (0..16).flat_map(|block| (0..3).flat_map(move |unit| layer(block, unit)).chain([5]));
        let site = |index| CallSite { owner: Owner::Module(kerntap_trace::LayerId(index)), ..at(7) };
        let step = Vec::from_iter([7, 8, 9].into_iter().chain(kernels).zip((0..).map(site)));
        for skipped in 0..step.len() {
            let mut inference = having_learnt(step.repeat(3).into_iter());
            let rest = &step.repeat(5)[skipped..];
            let inferred = infer_all(&mut inference, &Vec::from_iter(rest.iter().map(|(kernel, _)| plain(*kernel))));
            let mut later = inferred.iter().zip(rest).skip(3 * step.len() - skipped).take(step.len());
            assert!(later.all(|(found, (_, site))| found.call_site == *site), "after skipping {skipped}");
        }
    }

    #[test]
    fn known_kernels_in_a_new_order_with_new_shapes_have_no_site() {
        let mut inference = having_learnt((0..200).map(|index| (index % 20, at(index % 20))));
        let other_model = [5, 6, 7, 12, 5, 6, 7, 12, 3].map(|kernel| Launched { kernel, shape: 100 + kernel });
        let launches = Vec::from_iter(other_model.into_iter().chain((0..20).map(plain)));
        let lines =
            infer_all(&mut inference, &launches).into_iter().map(|found| found.call_site.line.map(|line| line.0));
        assert_eq!(Vec::from_iter(lines), Vec::from_iter([None; 9].into_iter().chain((0..20).map(Some))));
    }

    #[test]
    fn a_short_match_on_another_thread_gives_no_site() {
        let mut inference = having_learnt((0..200).map(|index| (index % 20, at(index % 20))));
        (50..60).for_each(|kernel| inference.learn(ThreadId(2), plain(kernel), at(kernel)));
        let inferred = infer_all(&mut inference, &[55, 7, 3, 9, 1].map(plain));
        assert!(inferred[0].call_site == CallSite::default());
    }

    #[test]
    fn the_shared_start_of_another_path_is_corrected_back_to_the_pause() {
        let path = |line: u32| [1, 2, 3].into_iter().chain(line..line + 12).map(move |kernel| (kernel, at(line)));
        let mut inference = having_learnt([100, 100, 200, 200, 200].into_iter().flat_map(path));
        let launches = Vec::from_iter([200, 100, 100].into_iter().flat_map(path).map(|(kernel, _)| plain(kernel)));
        let inferred = infer_all(&mut inference, &launches);
        assert_eq!((inferred[17].call_site, &inferred[18].earlier[..]), (at(200), &[at(100); 3][..]));
        assert_eq!(launches_since_pause(&[9030, 9020, 9010, 9000, 50]), 3);
        assert_eq!(launches_since_pause(&[9030, 9020, 9010, 9000, 8985]), 0);
    }
}
