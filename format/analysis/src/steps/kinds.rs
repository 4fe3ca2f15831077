//! Gives each kind of step a plain name, and the line that runs it.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::call_sites::CallSites;
use super::loops::Loop;
use crate::kernel::Role;
use crate::profile::StackId;
use crate::python_file::{Author, has};
use crate::{LayerId, LineId, Process, Profile};

pub struct Kind {
    pub name: String,
    /// The user's line from which most of its GPU time is launched, outside any module's `forward`. If other kinds
    /// pass that line too, it is the first line further out that they do not pass.
    pub line: Option<LineId>,
    pub is_concurrent: bool,
}

/// Words in the names of the functions around a step that say what it is.
const PREFILL_WORDS: &[&str] = &["prefill"];
const DECODE_WORDS: &[&str] = &["decode", "decoding", "generate"];
const VALIDATION_WORDS: &[&str] = &["val", "valid", "validate", "validation", "eval", "evaluate", "evaluation"];
const ACTING_WORDS: &[&str] = &["act", "action", "actions", "rollout", "rollouts", "explore"];

/// So many steps of each kind are looked at.
const EXAMPLES: usize = 9;
/// If threads run the steps at once, so many are looked at as one. They hold a whole iteration of that many threads.
const MAX_THREADS: usize = 64;
/// A generative model draws samples too, but only a few times in a run.
const MIN_ACTING_STEPS: usize = 20;

/// What one step of a kind shows of it.
#[derive(Default)]
struct Evidence<'a> {
    trains: bool,
    has_loss: bool,
    has_graph: bool,
    /// The name of a graph that was timed whole, as the kernels' table has it.
    whole_graph: Option<&'a str>,
    /// It embeds tokens or has attention kernels, as a language model does.
    reads_tokens: bool,
    /// It draws from one of `torch.distributions`, as a policy does.
    samples: bool,
    /// GPU time by model, and by line with one stack that has that line.
    models: HashMap<&'a str, u64>,
    lines: HashMap<LineId, (u64, Option<StackId>)>,
    /// Every line of every stack.
    passes: HashSet<LineId>,
    /// The words in the names of the functions outside the model.
    words: HashSet<&'a str>,
}

impl<'a> Evidence<'a> {
    fn says(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.words.contains(word))
    }

    /// In speculative decoding, each step of decoding has a prefill of the draft model in it.
    fn is_prefill(&self) -> bool {
        self.says(PREFILL_WORDS) && !self.says(&["decode", "decoding"])
    }

    fn model(&self) -> Option<&'a str> {
        self.models.iter().max_by_key(|(name, time)| (**time, **name)).map(|(name, _)| *name)
    }
}

pub fn describe(profile: &Profile, process: &Process, loops: &[Loop]) -> Vec<Kind> {
    let mut evidence = gather(profile, process, loops);
    // A function that training calls too, such as a policy's `evaluate`, says nothing about another kind.
    // Only the set-up of `generate` can end up in a training step, so that word still counts.
    let of_training: HashSet<&str> =
        evidence.iter().filter(|one| one.trains).flat_map(|one| one.words.clone()).collect();
    evidence.iter_mut().for_each(|one| one.words.retain(|word| !of_training.contains(word) || *word == "generate"));
    let has_training = evidence.iter().any(|one| one.trains);
    let is_language_model = |index: usize| evidence[index].reads_tokens && !evidence[index].trains;
    let opens = |first: usize, then: usize| {
        is_language_model(first)
            && is_language_model(then)
            && evidence[first].model() == evidence[then].model()
            && loops[first].graph.is_none()
            && opens_runs(&loops[first].steps, &loops[then].steps)
    };
    let training_of = |index: usize| {
        let model = evidence[index].model()?;
        evidence.iter().position(|other| other.trains && other.models.contains_key(model))
    };
    // A policy acts between most updates.
    let alternates = |training: usize, index: usize| {
        !evidence[index].reads_tokens && opens_runs(&loops[training].steps, &loops[index].steps)
    };
    let name = |index: usize| {
        let one = &evidence[index];
        let mut others = (0..loops.len()).filter(|other| *other != index);
        match () {
            () if one.trains => "training",
            () if one.is_prefill() || others.clone().any(|other| opens(index, other)) => "prefill",
            () if is_language_model(index) && one.says(DECODE_WORDS) || others.any(|other| opens(other, index)) => {
                "decode"
            }
            () if has_training && one.says(VALIDATION_WORDS) => "validation",
            () if has_training && one.says(ACTING_WORDS) => "acting",
            () if has_training && one.has_loss => "validation",
            () if has_training && one.samples && loops[index].steps.len() >= MIN_ACTING_STEPS => "acting",
            () if training_of(index).is_some_and(|training| alternates(training, index)) => "acting",
            () if training_of(index)
                .is_some_and(|training| interrupts(&loops[training].steps, &loops[index].steps)) =>
            {
                "validation"
            }
            () if one.model().is_some() => "inference",
            () if one.has_graph => "graph replay",
            () => "loop",
        }
    };
    let mut names: Vec<&str> = (0..loops.len()).map(name).collect();
    if names.contains(&"acting") {
        names.iter_mut().filter(|name| **name == "training").for_each(|name| *name = "learning");
    }

    let mut taken: HashMap<String, u32> = HashMap::default();
    let kind = |index: usize| {
        let mut alike = (0..loops.len()).filter(|other| *other != index && names[*other] == names[index]);
        let has_namesake = alike.clone().next().is_some();
        let model = evidence[index].model().filter(|model| alike.all(|other| evidence[other].model() != Some(model)));
        let name = match (loops[index].graph, model) {
            (Some(number), _) => evidence[index].whole_graph.map_or_else(|| format!("graph {number}"), str::to_owned),
            (None, Some(model)) if has_namesake => format!("{model} {}", names[index]),
            (None, _) => names[index].to_owned(),
        };
        let count = *taken.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        let line = telling_line(profile, &evidence, index);
        let name = if count == 1 { name } else { format!("{name} #{count}") };
        Kind { name, line, is_concurrent: loops[index].is_concurrent }
    };
    (0..loops.len()).map(kind).collect()
}

fn telling_line(profile: &Profile, evidence: &[Evidence], index: usize) -> Option<LineId> {
    let (&busiest, &(_, stack)) = evidence[index].lines.iter().max_by_key(|(line, (time, _))| (*time, **line))?;
    let is_own = |line: &LineId| (0..evidence.len()).all(|kind| kind == index || !evidence[kind].passes.contains(line));
    let is_users = |line: &LineId| Author::of(profile.name(profile.line(*line).file)) == Author::User;
    let outwards = stack.into_iter().flat_map(|stack| profile.frames(stack)).skip_while(|line| *line != busiest);
    outwards.filter(is_users).find(is_own).or(Some(busiest))
}

/// Whether nearly each of the first steps is followed by several of the others.
fn opens_runs(first: &[Range<u32>], then: &[Range<u32>]) -> bool {
    let before = |call: u32| then.partition_point(|step| step.start < call);
    let ends = first.iter().skip(1).map(|next| next.start).chain([u32::MAX]);
    let followed = first.iter().zip(ends).filter(|(step, end)| before(*end) > before(step.start)).count();
    then.len() >= 2 * first.len() && 3 * followed >= 2 * first.len()
}

/// Whether a shorter loop runs now and then between the steps of training, several times in a row.
fn interrupts(training: &[Range<u32>], other: &[Range<u32>]) -> bool {
    let place = |step: &Range<u32>| training.partition_point(|training| training.start < step.start);
    let runs = other.chunk_by(|a, b| place(a) == place(b)).count();
    2 * runs <= other.len() && other.len() < training.len() && other.get(other.len() / 2).map(place) > Some(0)
}

/// For each loop, from the one of a few steps whose functions most of them share. Any one step may be unusual, as a
/// prefill is among decodes.
fn gather<'a>(profile: &'a Profile, process: &Process, loops: &[Loop]) -> Vec<Evidence<'a>> {
    let examples: Vec<Vec<Range<u32>>> = loops.iter().map(examples).collect();
    let mut evidence = evidence_of(profile, process, &examples.concat()).into_iter();
    let most_usual = |steps: &Vec<Range<u32>>| {
        let mut all = Vec::from_iter(evidence.by_ref().take(steps.len()));
        let alike = |index: &usize| all.iter().filter(|other| other.words == all[*index].words).count();
        (0..all.len()).rev().max_by_key(alike).map(|index| all.swap_remove(index)).unwrap_or_default()
    };
    examples.iter().map(most_usual).collect()
}

/// Some regular steps in a row, from the middle of the loop on.
fn examples(one: &Loop) -> Vec<Range<u32>> {
    let middle = one.steps.len() / 2;
    // Threads may keep pace with each other, so that a step has the same part of each one's iteration and lacks the rest.
    if one.is_concurrent {
        let runs = one.steps.chunk_by(|step, next| step.end == next.start);
        let longest = runs.max_by_key(|run| run.len()).map(|run| &run[run.len().saturating_sub(MAX_THREADS)..]);
        return Vec::from_iter(longest.map(|run| run[0].start..run[run.len() - 1].end));
    }
    let regular = (middle..one.steps.len()).filter(|step| !one.is_irregular[*step]).take(EXAMPLES);
    let steps = Vec::from_iter(regular.map(|step| one.steps[step].clone()));
    if steps.is_empty() { Vec::from_iter(one.steps.get(middle).cloned()) } else { steps }
}

fn evidence_of<'a>(profile: &'a Profile, process: &Process, steps: &[Range<u32>]) -> Vec<Evidence<'a>> {
    let mut examples: Vec<(Range<u32>, usize)> = steps.iter().cloned().zip(0..).collect();
    examples.sort_by_key(|(calls, _)| calls.start);
    let mut evidence: Vec<Evidence> = steps.iter().map(|_| Evidence::default()).collect();
    let (mut sites, mut seen) = (CallSites::new(profile, &[]), HashSet::default());
    for op in &process.ops {
        let example = examples.get(examples.partition_point(|(calls, _)| calls.end <= op.call));
        let Some(((_, index), call)) = example.filter(|(calls, _)| calls.start <= op.call).zip(process.call(op)) else {
            continue;
        };
        let (one, work, caller) = (&mut evidence[*index], process.work(op), process.caller(call));
        let (layer, time) = (profile.layer(work.launched_by), 1 + process.span(op).map_or(0, |span| span.duration()));
        one.trains |= work.backward || work.launched_by == LayerId::OPTIMIZER;
        one.has_loss |= work.launched_by == LayerId::LOSS;
        one.has_graph |= caller.class == Some(kerntap_trace::ApiClass::GraphLaunch);
        let kernel = work.kernel().map_or("", |id| &profile.kernel(id).name.full);
        if kernel.starts_with("(graph ") {
            one.whole_graph.get_or_insert(kernel.trim_matches(['(', ')']));
        }
        one.reads_tokens |= layer.class.as_deref().is_some_and(|class| class.ends_with("Embedding"))
            || !profile.has_layers()
                && work.kernel().is_some_and(|id| profile.kernel(id).class.role == Role::Attention);
        if let Some(model) = layer.model.as_deref()
            && layer.class.is_some()
        {
            *one.models.entry(model).or_default() += time;
        }
        let reading = sites.read(caller.stack);
        if let Some(line) = reading.site.user_entry.or(reading.site.entry).or(caller.line)
            && !caller.backward
        {
            one.lines.entry(line).or_insert((0, caller.stack)).0 += time;
        }
        let Some(stack) = caller.stack.filter(|stack| seen.insert((*index, *stack))) else { continue };
        one.passes.extend(profile.frames(stack));
        let file = |line: LineId| profile.name(profile.line(line).file);
        one.samples |= profile.frames(stack).any(|line| has(file(line), "/torch/distributions/"));
        // Only the functions around the model say what it is called for.
        if reading.model_call.is_some() || layer.class.is_some() || !profile.has_layers() {
            let functions = profile.frames(reading.model_call.unwrap_or(stack)).map(|line| profile.line(line).function);
            one.words.extend(functions.flat_map(|function| profile.name(function).split(['_', '.'])));
        }
    }
    evidence
}
