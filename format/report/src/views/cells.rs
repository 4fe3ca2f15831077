//! Cells that several views have.

use kerntap_analysis::{KernelId, LayerId, LineId, Profile};

use crate::table::Cell;

pub fn kernel(profile: &Profile, id: KernelId) -> Cell<'_> {
    Cell::Kernel(&profile.kernel(id).name)
}

pub fn mangled(profile: &Profile, id: KernelId) -> Cell<'_> {
    Cell::Text(profile.kernel(id).name.mangled.as_str().into())
}

pub fn tensor_cores(profile: &Profile, id: KernelId) -> Cell<'_> {
    Cell::Text(profile.kernel(id).tensor_cores.answer.as_str().into())
}

/// Of a grid or a block.
pub fn sides(sides: Option<[u32; 3]>) -> Cell<'static> {
    sides.map_or(Cell::Null, |sides| Cell::List(sides.map(|side| Cell::Id(side.into())).into()))
}

/// `of_kernel!(work, field => cell)`: a cell from one field of a kernel's job, and null for any other work.
macro_rules! of_kernel {
    ($work:expr, $field:ident => $cell:expr) => {
        if let kerntap_analysis::GpuOpKind::Kernel { $field, .. } = $work.job {
            $cell
        } else {
            $crate::table::Cell::Null
        }
    };
}
pub(crate) use of_kernel;

pub fn file(profile: &Profile, line: Option<LineId>) -> Cell<'_> {
    line.map_or(Cell::Null, |line| Cell::File(profile.name(profile.line(line).file)))
}

pub fn line(profile: &Profile, line: Option<LineId>) -> Cell<'_> {
    Cell::id(line.map(|line| profile.line(line).number).filter(|number| *number > 0))
}

pub fn function(profile: &Profile, line: Option<LineId>) -> Cell<'_> {
    Cell::text(line.map(|line| profile.name(profile.line(line).function)))
}

pub fn model(profile: &Profile, layer: LayerId) -> Cell<'_> {
    Cell::text(profile.layer(layer).model.as_deref())
}

/// A root has the empty path. On screen it shows as its model.
pub fn layer(profile: &Profile, layer: LayerId) -> Cell<'_> {
    let layer = profile.layer(layer);
    Cell::Shown(&layer.path, layer.label().into())
}

/// `train.py:52`
pub fn place(profile: &Profile, line: Option<LineId>) -> Option<String> {
    let line = profile.line(line?);
    let file = profile.name(line.file).rsplit('/').next()?;
    Some(match line.number {
        // The file is a binary without debug information, so the function or the offset says more.
        0 if profile.name(line.file).starts_with('/') && !file.ends_with(".py") => {
            profile.name(line.function).to_owned()
        }
        0 => file.to_owned(),
        number => format!("{file}:{number}"),
    })
}
