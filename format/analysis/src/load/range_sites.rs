//! Works out what each list of open NVTX ranges says about the work that is launched inside it.

use foldhash::HashMap;

use super::nccl;
use super::range_layers::{self, RangeSite};
use super::shared::Shared;
use super::xla::{Program, XlaRanges};
use crate::LayerId;
use crate::profile::ranges::{PathId, Ranges, Role};

pub struct RangeSites {
    xla: XlaRanges,
    /// Each with the program of XLA's that it is inside.
    known: HashMap<PathId, (RangeSite, Option<Program>)>,
}

impl RangeSites {
    pub fn new(xla: XlaRanges) -> Self {
        Self { xla, known: HashMap::default() }
    }

    #[inline]
    pub fn of(&mut self, path: Option<PathId>, ranges: &Ranges, shared: &mut Shared) -> RangeSite {
        self.find(path, ranges, shared).0
    }

    #[inline]
    fn find(&mut self, path: Option<PathId>, ranges: &Ranges, shared: &mut Shared) -> (RangeSite, Option<Program>) {
        let Some(id) = path else { return Default::default() };
        self.known.get(&id).copied().unwrap_or_else(|| {
            let found = self.work_out(id, ranges, shared);
            *self.known.entry(id).or_insert(found)
        })
    }

    fn work_out(&mut self, id: PathId, ranges: &Ranges, shared: &mut Shared) -> (RangeSite, Option<Program>) {
        let path = ranges.paths[id.0 as usize];
        let (around, program) = self.find(path.outer, ranges, shared);
        // NCCL's ranges name its own calls, and not the layer that makes them.
        if path.role == Role::NeverClosed || path.label.domain.is_some_and(|domain| shared.text(domain) == nccl::DOMAIN)
        {
            return (around, program);
        }
        let inner_program = Program::of(path.label.name, around.layer, shared);
        if let Some(program) = program.filter(|_| inner_program.is_none()) {
            // Any other range inside a program is that of a library which a thunk calls.
            return (self.xla.site(program, path.label.name, around, shared).unwrap_or(around), Some(program));
        }
        let name = shared.text(path.label.name).to_owned();
        // PyTorch's own range around an optimizer, which stands in for a Python stack.
        let in_optimizer = around.layer == Some(LayerId::OPTIMIZER) || name.starts_with("Optimizer.step#");
        let layer = in_optimizer.then_some(LayerId::OPTIMIZER);
        let layer = layer.or_else(|| range_layers::layer(&mut shared.layers, around.layer, &name));
        (RangeSite { layer, ..around }, inner_program)
    }
}
