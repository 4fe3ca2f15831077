//! Reads a layer's name out of an NVTX range, in the forms that XLA, TensorFlow and TensorRT give them.

use std::sync::LazyLock;

use regex::Regex;

use crate::pattern;
use crate::profile::layers::Layers;
use crate::{LayerId, LineId};

/// What the ranges around a launch say about it. Only XLA's give a line and a direction.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct RangeSite {
    pub layer: Option<LayerId>,
    pub line: Option<LineId>,
    pub backward: bool,
}

/// Ranges around a whole step or a whole engine, which would only multiply the rows.
static NO_LAYER: LazyLock<Regex> = LazyLock::new(|| {
    let markers = r"(?i:(profiler|train(ing)?[ _]?)?(step|iter(ation)?|batch|epoch)[ _#:=-]*(\d*|\*))";
    pattern::compile(&format!(r"^({markers}|I?ExecutionContext::(enqueue|execute)\w*|myelinGraphExecute|)$"))
});
/// `Thunk:#name=a/b,hlo_op=c#`
static TSL: LazyLock<Regex> = LazyLock::new(|| pattern::compile(r"(?s)^([^#]*?):?#(\w+=.*)#$"));
static TSL_KEY: LazyLock<Regex> = LazyLock::new(|| pattern::compile(r"(?:^|,)(\w+)="));
/// `scope/name:Op`, and in NVIDIA's build `Op: scope/name`.
static TENSORFLOW: LazyLock<Regex> = LazyLock::new(|| {
    pattern::compile(
        r"^(?:(?<path>[\w.*/-]+):(?<class>_?[A-Z]\w*)|(?<class_first>_?[A-Z]\w*): (?<path_last>[\w.*-]+/[\w.*/-]+))$",
    )
});

/// The layer for a range inside `parent`, which is `parent` itself if the range names none.
pub(crate) fn layer(layers: &mut Layers, parent: Option<LayerId>, range: &str) -> Option<LayerId> {
    let (name, attributes) = TSL.captures(range).map(|found| found.extract().1).map_or((range, ""), |[a, b]| (a, b));
    let scoped = |layers: &mut Layers, path: &str, class| {
        let (scopes, last) = path.rsplit_once('/').unwrap_or(("", path));
        let scopes = scopes.split('/').filter(|scope| !scope.is_empty());
        let parent = scopes.fold(parent, |parent, scope| Some(layers.range(parent, scope, None)));
        Some(layers.range(parent, last, class))
    };
    if let Some(found) = TENSORFLOW.captures(name) {
        let part = |a, b| found.name(a).or(found.name(b)).map(|part| part.as_str());
        return scoped(layers, part("path", "path_last")?, part("class", "class_first"));
    }
    match ["name", "hlo_op", "hlo_module"].into_iter().find_map(|key| attribute(attributes, key)) {
        Some(path) => scoped(layers, path, None),
        None if NO_LAYER.is_match(name) => parent,
        None => Some(layers.range(parent, name, None)),
    }
}

/// A value may hold commas, so it runs to the next key.
pub fn attribute<'a>(attributes: &'a str, key: &str) -> Option<&'a str> {
    let start = TSL_KEY.captures_iter(attributes).find(|found| &found[1] == key)?.get_match().end();
    let end = TSL_KEY.find_at(attributes, start).map_or(attributes.len(), |next| next.start());
    Some(&attributes[start..end]).filter(|value| !value.is_empty())
}
