//! Which launches are measured: those in a scope, and of each kernel, shape and layer only the first few.

use foldhash::HashMap;
use kerntap_trace::{CounterRequest, Place, SiteId};
use regex_lite::Regex;

use crate::callsite::layers::{Layer, LayerPattern};
use crate::cuda::Launch;
use crate::key::Key;

/// Beyond this many kinds of launch, new ones are not measured.
const MAX_KINDS: usize = 1 << 16;

/// A set of the request's scopes, of which there are at most 64.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Scopes(u64);

impl Scopes {
    pub fn all(count: usize) -> Self {
        Self::those(count, |_| true)
    }

    fn those(count: usize, mut holds: impl FnMut(usize) -> bool) -> Self {
        Self((0..count.min(64)).filter(|index| holds(*index)).fold(0, |bits, index| bits | 1 << index))
    }

    pub fn contains(self, index: usize) -> bool {
        index < 64 && self.0 >> index & 1 == 1
    }
}

/// A pattern that this library's small engine cannot read matches anything. The report then narrows what it shows.
struct Patterns {
    kernels: Option<Regex>,
    layer: Option<LayerPattern>,
    /// Device, context, stream and invocation.
    numbers: [Option<Regex>; 4],
}

#[derive(Default)]
struct Kernel {
    scopes: Scopes,
    invocations: u64,
}

pub struct Chooser {
    patterns: Vec<Patterns>,
    repeat: u32,
    kernels: HashMap<Key, Kernel>,
    /// How often each kind of launch was chosen.
    chosen: HashMap<Key, u32>,
}

pub struct Candidate<'a> {
    pub name: &'a [u8],
    pub launch: &'a Launch,
    pub place: Place,
    pub layer: Layer,
    /// Zero if launches from different lines count as the same.
    pub site: SiteId,
}

pub struct Choice {
    pub scopes: Scopes,
    kinds: Vec<Key>,
}

impl Chooser {
    pub fn new(request: &CounterRequest) -> Self {
        let compile = |pattern: &Option<String>| Regex::new(pattern.as_ref()?).ok();
        let patterns = request.scopes.iter().map(|scope| Patterns {
            kernels: compile(&scope.kernels),
            layer: scope.layer.as_deref().and_then(LayerPattern::new),
            numbers: [&scope.device, &scope.context, &scope.stream, &scope.invocation].map(compile),
        });
        Self {
            patterns: patterns.collect(),
            repeat: request.repeat,
            kernels: HashMap::default(),
            chosen: HashMap::default(),
        }
    }

    /// Call for every launch, as it counts the invocations.
    pub fn choose(&mut self, candidate: &Candidate) -> Option<Choice> {
        let Self { patterns, repeat, kernels, chosen } = self;
        let Candidate { name, launch, place, layer, site } = candidate;
        let key = Key::of(name);
        if kernels.len() >= MAX_KINDS && !kernels.contains_key(&key) {
            return None;
        }
        let kernel = kernels.entry(key).or_insert_with(|| {
            let name = demangled(name);
            let matches = |index: usize| patterns[index].kernels.as_ref().is_none_or(|pattern| pattern.is_match(&name));
            Kernel { scopes: Scopes::those(patterns.len(), matches), invocations: 0 }
        });
        kernel.invocations += 1;
        let numbers = [place.device.into(), place.context.into(), place.stream.into(), kernel.invocations];
        let mut kinds = Vec::new();
        let scopes = Scopes::those(patterns.len(), |index| {
            let scope = &patterns[index];
            let kind = Key::of((index, key, launch.grid, launch.block, launch.shared, place.device, layer, site));
            let is_due = scope.numbers[3].is_some()
                || chosen.get(&kind).map_or(chosen.len() < MAX_KINDS, |count| count < repeat);
            let fits = |(pattern, number): (&Option<Regex>, u64)| {
                pattern.as_ref().is_none_or(|pattern| pattern.is_match(&number.to_string()))
            };
            let is_chosen = kernel.scopes.contains(index)
                && is_due
                && scope.numbers.iter().zip(numbers).all(fits)
                && scope.layer.as_ref().is_none_or(|pattern| pattern.matches(layer));
            if is_chosen && scope.numbers[3].is_none() {
                kinds.push(kind);
            }
            is_chosen
        });
        for kind in &kinds {
            *chosen.entry(*kind).or_default() += 1;
        }
        (scopes != Scopes::default()).then_some(Choice { scopes, kinds })
    }

    /// The launch was not measured after all, so the next of its kind may be.
    pub fn take_back(&mut self, choice: &Choice) {
        for kind in &choice.kinds {
            self.chosen.entry(*kind).and_modify(|count| *count -= 1);
        }
    }
}

fn demangled(name: &[u8]) -> String {
    let symbol = name.starts_with(b"_Z").then(|| cpp_demangle::BorrowedSymbol::new(name).ok()).flatten();
    symbol.and_then(|symbol| symbol.demangle().ok()).unwrap_or_else(|| String::from_utf8_lossy(name).into_owned())
}
