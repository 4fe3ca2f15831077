//! Decides which of the candidate loops has the steps as its iterations.
//!
//! The loop that explains the most time is the starting point. Loops nest, so the choice then moves out to the outermost
//! loop around it, and back in for as long as the inner loop's iterations are whole units of work.

use super::candidates::{Candidate, Extent, Weight};
use super::sequence::{PythonCall, Sequence, Token};

/// The least share of the run that a loop must explain: one that runs a model or a graph, and any other.
const MIN_SHARE_WITH_MODEL: f64 = 0.005;
const MIN_SHARE: f64 = 0.1;
/// Building an inference engine can take far longer than using it. A loop after such work counts whatever its share,
/// if it has this many iterations, a graph or this many different launches, and half of the time from its start on.
const LATE_LOOP_ITERATIONS: u32 = 10;
const LATE_LOOP_TOKENS: usize = 5;
/// A loop with fewer different kernels than this is a sliver, unless it has this share of all kernel time.
const SLIVER_KERNELS: usize = 5;
const SLIVER_SHARE: f64 = 0.01;
/// An inner loop is a kind of step only with this many iterations in each of the outer loop's.
const MIN_INNER_ITERATIONS: u32 = 3;
/// A step may update one model this often for each update of another, as a GAN does its critic. More make an epoch.
const MAX_INNER_UPDATES: u32 = 8;
/// One call from Python that launches this many different kernels runs a jitted function or an inference engine.
const MIN_COMPILED_KERNELS: usize = 5;
/// No network has more equal blocks than this.
const MAX_BLOCKS: u32 = 128;
/// The share of an outer loop's time that an inner one needs: one that calls a model, and any other.
const MIN_INNER_SHARE_WITH_MODEL: f64 = 0.1;
const MIN_INNER_SHARE: f64 = 0.5;
/// The same if nothing but a wait sets its iterations apart, since indexing with a mask waits too.
const MIN_INNER_SHARE_BY_WAITS: f64 = 0.9;
/// A loop that shares launches with another is a kind of its own if this share of its time is not shared.
const MIN_OWN_SHARE: f64 = 0.2;

/// What holds for the whole run, before any loop is claimed.
pub struct Run {
    pub weight: Weight,
    /// The first launch of a module.
    model_starts: Option<u32>,
    /// Whether the trace says which forward launches had a backward.
    knows_gradients: bool,
    has_kernels: bool,
    kernel_ns: f64,
}

impl Run {
    pub fn new(sequence: &Sequence, extents: &[Extent]) -> Self {
        let tokens =
            || sequence.tokens.iter().zip(extents).filter(|(token, extent)| !token.is_tuning && extent.count > 0);
        Self {
            weight: Weight::of(tokens().map(|(token, extent)| (token, extent.count))),
            model_starts: tokens().filter(|(token, _)| token.in_model).map(|(_, extent)| extent.first).min(),
            knows_gradients: tokens().any(|(token, _)| token.has_backward),
            has_kernels: sequence.tokens.iter().any(|token| token.has_kernels),
            kernel_ns: kernel_ns(tokens().map(|(token, extent)| (token, extent.count))),
        }
    }

    /// Whether enough is left unclaimed to hold another loop.
    pub fn has_more(&self, sequence: &Sequence, extents: &[Extent]) -> bool {
        let left = sequence.tokens.iter().zip(extents).map(|(token, extent)| (token, extent.count));
        Weight::of(left).share_of(self.weight) >= MIN_SHARE_WITH_MODEL
    }
}

fn kernel_ns<'a>(occurrences: impl Iterator<Item = (&'a Token, u32)>) -> f64 {
    Weight::of(occurrences.filter(|(token, _)| token.has_kernels)).gpu_ns
}

pub struct Chooser<'a> {
    pub run: &'a Run,
    pub sequence: &'a Sequence,
    pub extents: &'a [Extent],
}

impl Chooser<'_> {
    pub fn choose(&self, mut candidates: Vec<Candidate>) -> Option<Candidate> {
        candidates.retain(|candidate| self.is_loop(candidate));
        let mut loops = self.without_duplicates(candidates);
        loops.sort_by(|a, b| self.share(b).total_cmp(&self.share(a)));
        // Where there is an optimizer, it counts the steps.
        let trains = loops.iter().any(|one| self.steps_optimizer(one));
        let eligible = || (0..loops.len()).filter(|index| !trains || self.steps_optimizer(&loops[*index]));
        let mut current = eligible().next()?;
        while let Some(outer) = eligible().find(|outer| self.contains(&loops[*outer], &loops[current])) {
            current = outer;
        }
        while let Some(inner) = loops.iter().position(|inner| self.stands_alone(inner, &loops[current])) {
            current = inner;
        }
        Some(loops.swap_remove(current))
    }

    /// For `--step-at` and `--step-kernel`, where the user has said that there is a loop.
    pub fn choose_marked(&self, candidates: Vec<Candidate>) -> Option<Candidate> {
        let marked_share = |one: &Candidate| {
            let marked = one.body.iter().map(|(id, each)| (self.sequence.token(*id), each * one.iterations()));
            Weight::of(marked.filter(|(token, _)| token.is_marked)).share_of(self.run.weight)
        };
        let mut loops = self.without_duplicates(candidates);
        let most = loops.iter().map(marked_share).fold(0.0, f64::max);
        loops.retain(|one| marked_share(one) >= most / 2.0);
        // The line is passed once in each iteration of the outermost loop whose anchor is under it.
        loops.into_iter().min_by_key(Candidate::iterations)
    }

    fn share(&self, one: &Candidate) -> f64 {
        one.weight.share_of(self.run.weight)
    }

    fn has(&self, one: &Candidate, property: fn(&Token) -> bool) -> bool {
        one.tokens(self.sequence).any(property)
    }

    /// Whether it runs a model. A loop that stays within another method of one module, such as `generate` reordering
    /// its cache, does not.
    fn calls_model(&self, one: &Candidate) -> bool {
        let mut tokens = one.tokens(self.sequence).filter(|token| token.in_model).peekable();
        let Some(first) = tokens.peek().map(|token| token.layer) else { return false };
        tokens.any(|token| token.layer != first || token.is_graph || !matches!(token.call, Some(PythonCall::Native(_))))
    }

    /// The tokens of one loop's body that another's lacks.
    fn own_tokens<'s>(&'s self, one: &'s Candidate, other: &'s Candidate) -> impl Iterator<Item = &'s Token> {
        one.body.keys().filter(|id| !other.body.contains_key(id)).map(|id| self.sequence.token(*id))
    }

    fn steps_optimizer(&self, one: &Candidate) -> bool {
        one.body.iter().any(|(id, each)| *each == 1 && self.sequence.token(*id).starts_optimizer)
    }

    fn optimizer_steps(&self, one: &Candidate) -> u32 {
        let optimizers = one.body.keys().filter(|id| self.sequence.token(**id).starts_optimizer);
        optimizers.map(|id| self.extents[*id as usize].count).min().unwrap_or(0)
    }

    fn waits_for_result(&self, one: &Candidate) -> bool {
        one.synchronizes || self.has(one, |token| token.downloads)
    }

    /// Whether it could be a loop of steps at all.
    fn is_loop(&self, one: &Candidate) -> bool {
        let is_graph = self.has(one, |token| token.is_graph);
        let has_model = self.calls_model(one) || self.has(one, |token| token.starts_optimizer);
        // A run of one kernel is a loop only if the program waits for each.
        let repeats = one.is_cohesive && (one.body.len() > 1 || one.synchronizes || is_graph);
        // An optimizer marks the steps even if the work between them keeps changing.
        let repeats = repeats || self.steps_optimizer(one) && one.iterations() == self.optimizer_steps(one);
        // In a program without kernels the copies are the work, unless Python is only uploading weights.
        let copies =
            !self.run.has_kernels && !one.tokens(self.sequence).all(|token| token.uploads && token.call.is_some());
        let computes = copies || self.has(one, |token| token.has_forward_kernels);
        let prepares_model =
            !has_model && !is_graph && self.run.model_starts.is_some_and(|call| one.extent.last < call);
        let tunes = !has_model && !is_graph && self.has(one, |token| token.is_tuning);
        let least = if has_model || is_graph { MIN_SHARE_WITH_MODEL } else { MIN_SHARE };
        let matters = self.share(one) >= least || self.follows_set_up(one, is_graph);
        repeats && computes && !prepares_model && !tunes && matters && !self.is_sliver(one) && !self.is_inside_call(one)
    }

    /// A few tiny kernels, such as a metric's at the end of each epoch, can follow long pauses without causing them.
    fn is_sliver(&self, one: &Candidate) -> bool {
        let occurrences = one.body.iter().map(|(id, each)| (self.sequence.token(*id), each * one.iterations()));
        one.tokens(self.sequence).filter(|token| token.has_kernels).count() < SLIVER_KERNELS
            && !self.has(one, |token| token.is_graph)
            && kernel_ns(occurrences) < SLIVER_SHARE * self.run.kernel_ns
    }

    fn follows_set_up(&self, one: &Candidate, is_graph: bool) -> bool {
        let later = (0..)
            .zip(self.extents)
            .filter(|(id, extent)| extent.count > 0 && extent.last > one.extent.first && !one.body.contains_key(id));
        let others = Weight::of(later.map(|(id, extent)| (self.sequence.token(id), extent.count)));
        self.run.model_starts.is_none()
            && one.iterations() >= LATE_LOOP_ITERATIONS
            && (is_graph || one.body.len() >= LATE_LOOP_TOKENS)
            && one.weight.wall_ns >= others.wall_ns
            && self.is_first_loop()
    }

    fn is_first_loop(&self) -> bool {
        !(0..self.sequence.end()).any(|call| self.sequence.is_claimed(call))
    }

    /// The one call from Python that has all of the loop's launches, if there is one.
    fn enclosing_call(&self, one: &Candidate) -> Option<PythonCall> {
        let call = self.sequence.token(one.anchor).call?;
        one.tokens(self.sequence).all(|token| token.call == Some(call)).then_some(call)
    }

    /// Whether one call goes on after the loop's last iteration, as `forward` does after a recurrent layer's, or a jitted
    /// function after its scan. A native library may also run the program's main loop in one call.
    fn is_inside_call(&self, one: &Candidate) -> bool {
        let Some(call) = self.enclosing_call(one) else { return false };
        let goes_on = self.after(one).next().is_some_and(|id| self.is_rest_of_call(one, call, id));
        goes_on
            && (matches!(call, PythonCall::Model(_))
                || self.has_prologue(one, call) && !self.ends_with_odd_iteration(one, call) && !self.is_first_loop())
    }

    /// The tokens that follow the loop's last iteration.
    fn after(&self, one: &Candidate) -> impl Iterator<Item = u32> {
        self.sequence.occurrences(one.extent.last..self.sequence.end()).skip(one.length as usize).map(|(_, id)| id)
    }

    fn is_rest_of_call(&self, one: &Candidate, call: PythonCall, id: u32) -> bool {
        self.sequence.token(id).call == Some(call) && !one.body.contains_key(&id)
    }

    /// Whether the call launches something else before the loop's first iteration.
    fn has_prologue(&self, one: &Candidate, call: PythonCall) -> bool {
        let before = self.sequence.occurrences(0..one.extent.first).next_back();
        before.is_some_and(|(_, id)| self.is_rest_of_call(one, call, id))
    }

    /// All native calls from one line look alike. So if what the call launches after the loop is as long as an
    /// iteration, it may be one with other kernels, as for a smaller last batch.
    fn ends_with_odd_iteration(&self, one: &Candidate, call: PythonCall) -> bool {
        let rest = self.after(one).take_while(|id| self.sequence.token(*id).call == Some(call)).count();
        matches!(call, PythonCall::Native(_)) && rest.abs_diff(one.length as usize) <= one.length as usize / 4
    }

    /// A first iteration often takes another path, so that one loop has tokens of several counts.
    fn without_duplicates(&self, mut candidates: Vec<Candidate>) -> Vec<Candidate> {
        let are_same = |a: &Candidate, b: &Candidate| a.repeats(b) == 1 && b.repeats(a) == 1;
        let rank = |one: &Candidate| {
            let twins = || candidates.iter().filter(|other| are_same(one, other));
            let is_supported = twins().all(|other| 4 * one.support >= other.support);
            // Validation may run the same forward launches, so a count that backward launches have is the safest.
            let is_of_training = one.body.iter().any(|(id, each)| {
                let (token, count) = (self.sequence.token(*id), self.extents[*id as usize].count);
                (token.backward || token.starts_optimizer) && count == each.saturating_mul(one.iterations())
            });
            std::cmp::Reverse((is_supported && is_of_training, is_supported, one.iterations(), one.support))
        };
        let mut ranks: Vec<_> = candidates.iter().map(rank).zip(0..).collect();
        ranks.sort_unstable();
        let mut slots: Vec<_> = candidates.drain(..).map(Some).collect();
        for one in ranks.into_iter().filter_map(|(_, index): (_, usize)| slots[index].take()) {
            if !candidates.iter().any(|kept| are_same(kept, &one)) {
                candidates.push(one);
            }
        }
        candidates
    }

    /// Whether a good part of one loop's iterations lie inside another's: several in each, or one beside other work, as
    /// when training and validation launch the same forward kernels.
    fn contains(&self, outer: &Candidate, inner: &Candidate) -> bool {
        let enclosed = u64::from(outer.repeats(inner)) * u64::from(outer.iterations());
        let adds_work = || {
            let own = Weight::of(self.own_tokens(outer, inner).map(|token| (token, outer.iterations())));
            own.share_of(outer.weight) >= MIN_OWN_SHARE
        };
        outer.iterations() < inner.iterations()
            && 4 * enclosed >= u64::from(inner.iterations())
            && (outer.repeats(inner) > 1 || adds_work())
    }

    /// Whether an iteration of an inner loop is a whole unit of work, and not a part of the outer loop's, as one of a
    /// network's equal blocks, a time step of a recurrent layer or a micro-batch is.
    fn stands_alone(&self, inner: &Candidate, outer: &Candidate) -> bool {
        if outer.repeats(inner) < MIN_INNER_ITERATIONS || inner.iterations() <= outer.iterations() {
            return false;
        }
        let around = || self.own_tokens(outer, inner);
        let call = self.enclosing_call(inner);
        let is_within_call = call.is_some_and(|call| {
            around().any(|token| token.call == Some(call))
                && (self.has_prologue(inner, call) || !self.ends_with_odd_iteration(inner, call))
        });
        if is_within_call || self.streams_in_frame(inner) > 1 {
            return false;
        }
        let (calls_model, share) = (self.calls_model(inner), inner.weight.share_of(outer.weight));
        // A loop on another thread only runs beside this one, and the one that takes more time gives the steps.
        if self.sequence.token(inner.anchor).is_on_other_thread_than(self.sequence.token(outer.anchor))
            && (share < MIN_INNER_SHARE || around().any(|token| token.starts_optimizer))
        {
            return false;
        }
        let may_have_gradient =
            !self.run.knows_gradients || self.has(inner, |token| token.has_backward || token.backward);
        if around().any(|token| token.starts_optimizer) {
            if self.steps_optimizer(inner) && outer.repeats(inner) > MAX_INNER_UPDATES {
                return share >= MIN_INNER_SHARE;
            }
            // Only acting or generating, where the host waits for each result, is not part of a training step.
            let acts =
                calls_model && !may_have_gradient && (self.waits_for_result(inner) || !self.sequence.shows_waits);
            return acts && share >= MIN_INNER_SHARE_WITH_MODEL;
        }
        if may_have_gradient && around().any(|token| token.backward) && !self.has(inner, |token| token.backward) {
            return false;
        }
        if calls_model {
            return share >= MIN_INNER_SHARE_WITH_MODEL;
        }
        if share < MIN_INNER_SHARE || around().any(|token| token.in_model) {
            return false;
        }
        let kernels = inner.tokens(self.sequence).filter(|token| token.has_kernels).count();
        if call.is_some() && kernels >= MIN_COMPILED_KERNELS {
            return true;
        }
        let has_own_graph = (self.sequence.occurrences(outer.usual.clone()))
            .any(|(_, id)| self.sequence.token(id).is_graph && !inner.body.contains_key(&id));
        // The outer loop takes no input and only reads something back, as a solver's check of its residual does.
        let only_checks = (outer.synchronizes || around().any(|token| token.downloads))
            && !around().any(|token| token.uploads)
            && !has_own_graph;
        (self.waits_for_result(inner) || only_checks) && share >= MIN_INNER_SHARE_BY_WAITS
            || self.has(inner, |token| token.uploads)
            || self.has(inner, |token| token.is_graph) && !has_own_graph
            || outer.repeats(inner) > MAX_BLOCKS
    }

    /// If the iterations send their longest kernel to several streams in turn, and the host does not wait for each,
    /// they make up one frame.
    pub fn streams_in_frame(&self, one: &Candidate) -> u32 {
        let kernels = one.body.iter().map(|(id, each)| (self.sequence.token(*id), *each, *id));
        let kernels = kernels.filter(|(token, ..)| token.has_kernels);
        let longest = kernels.max_by(|a, b| a.0.gpu_ns.total_cmp(&b.0.gpu_ns).then(a.2.cmp(&b.2)));
        let Some((&Token { streams, .. }, 1, _)) = longest else { return 1 };
        let is_frame = streams > 1 && !one.synchronizes && one.iterations() / streams >= MIN_INNER_ITERATIONS;
        if is_frame && one.iterations().is_multiple_of(streams) { streams } else { 1 }
    }
}
