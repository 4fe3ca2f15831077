//! Folds layers of one class whose paths differ only in their numbers, such as the blocks of a transformer.

use foldhash::HashMap;

use crate::{LayerId, Profile};

pub struct LayerGroup {
    /// What the screen calls it: its path, with `*` for each number that differs.
    pub name: String,
    pub ids: Vec<LayerId>,
}

/// A path's components, each followed by its separator. Flax and Keras number their modules as in `LM/Block_0`.
fn pieces(path: &str) -> Vec<&str> {
    let separators: &[char] = if path.contains('/') { &['.', '/', '_'] } else { &['.'] };
    let pieces = path.split_inclusive(separators).map(|piece| piece.split_at(piece.trim_end_matches(separators).len()));
    pieces.flat_map(|(component, separator)| [component, separator]).collect()
}

/// In the order of the layers, of which none may come twice.
pub fn fold_layers(profile: &Profile, layers: impl IntoIterator<Item = LayerId>) -> Vec<LayerGroup> {
    let is_number = |component: &str| !component.is_empty() && component.bytes().all(|byte| byte.is_ascii_digit());
    let mut groups: Vec<LayerGroup> = Vec::new();
    let mut places = HashMap::default();
    for id in layers {
        let layer = profile.layer(id);
        let pattern: Vec<_> =
            pieces(&layer.path).into_iter().map(|piece| Some(piece).filter(|c| !is_number(c))).collect();
        let place = *places.entry((&layer.model, &layer.class, pattern)).or_insert_with(|| {
            groups.push(LayerGroup { name: layer.path.clone(), ids: Vec::new() });
            groups.len() - 1
        });
        let group = &mut groups[place];
        let components = pieces(&group.name).into_iter().zip(pieces(&layer.path));
        group.name = components.map(|(a, b)| if a == b { a } else { "*" }).collect();
        group.ids.push(id);
    }

    let model_of = |group: &LayerGroup| profile.layer(group.ids[0]).model.as_deref();
    let mut models = groups.iter().filter_map(model_of);
    let has_several_models = models.next().is_some_and(|first| models.any(|model| model != first));
    for group in &mut groups {
        let Some(model) = model_of(group) else { continue };
        // The children of an `nn.Sequential` have only numbers, which say nothing without their model.
        let is_nameless = group.name.split('.').all(|component| component == "*" || is_number(component));
        if group.name.is_empty() {
            group.name = format!("{model} itself");
        } else if has_several_models || is_nameless {
            group.name = format!("{model}.{}", group.name);
        }
    }
    groups
}
