//! What `torch.compile` generated: a forward and a backward graph, and the source that they were traced from.
//!
//! A line of `====` ends each part. They are the source, and then for each graph its wrapper, its FX graph and a traceback.

use kerntap_trace::{CompiledGraph, CompiledInput, LayerId, ModuleTree, SourceOutline, TreeModule};

use crate::borrowed::inductor::{Graph, Owners, Sources, Tree};

/// Each module's parent, name and class.
const MODULES: [(u32, &str, &str); 6] = [
    (0, "", "Net"),
    (0, "0", "Block"),
    (1, "fc", "Linear"),
    (0, "1", "Block"),
    (3, "fc", "Linear"),
    (0, "head", "Linear"),
];
/// The owners of `primals_1` and so on. The last is a buffer.
const OWNERS: [&[u32]; 7] = [&[], &[2], &[2], &[4], &[4], &[2, 5], &[1]];

pub fn run(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (mut parts, mut sources) = (text.split("====\n").map(str::to_owned), Sources::default());
    let mut part = || parts.next().unwrap_or_default();
    sources.add(SourceOutline::of("model.py".to_owned(), &part()));
    let [forward, backward] = [1, 2].map(|id| {
        let (wrapper, fx_graph, stacks) = (part(), part(), vec![String::new(), part()]);
        let line_map = (1..wrapper.lines().count() as u32).step_by(3).map(|line| (line, line % 5 % 3)).collect();
        let record = CompiledGraph { id, wrapper, fx_graph, line_map, stacks, caller_file: "model.py".to_owned() };
        let graph = Graph::parse(&record, &mut sources);
        let calls = (0..=record.wrapper.lines().count() as u32).filter_map(|line| graph.call_at(line));
        let has_lines = calls.flat_map(|call| graph.frames(call)).count() > 0;
        (graph, has_lines)
    });

    let (tree, mut owners) = (tree(), Owners::default());
    for (modules, number) in OWNERS.into_iter().zip(1..) {
        let name = format!("primals_{number}");
        owners.add(CompiledInput { name, owners: modules.to_vec(), is_buffer: number == OWNERS.len() });
    }
    let Some(placement) = forward.0.place(&tree, &owners) else { return false };
    let Some(of_backward) = backward.0.place_backward(&tree, &forward.0, &placement) else { return false };
    let has_layers = [(&forward.0, placement), (&backward.0, of_backward)].map(|(graph, placement)| {
        graph.modules(&tree, &placement).iter().all(|kernel| kernel.module.is_some_and(|module| module < tree.len()))
    });
    forward.1 && backward.1 && has_layers == [true; 2]
}

fn tree() -> Tree {
    let module = |((parent, name, _), class): ((u32, &str, &str), u32)| TreeModule {
        layer: LayerId(class),
        parent,
        name: name.to_owned(),
        class,
    };
    let classes = MODULES.map(|(.., class)| vec![class.to_owned()]).into();
    Tree::new(ModuleTree { id: 1, modules: MODULES.into_iter().zip(0..).map(module).collect(), classes }).unwrap()
}
