//! GPU time by PyTorch op and shape, and the rates that this makes.

use foldhash::HashMap;

use crate::ops::{peak_bytes, peak_flops};
use crate::{Answer, Device, NameId, OpShape, Selection, Tally};

pub struct OpStats<'a> {
    /// `None` for the work whose op was not seen, or had other sizes each time.
    pub shape: Option<&'a OpShape>,
    pub backward: bool,
    pub calls: u64,
    pub gpu: Tally,
    device: Option<&'a Device>,
    uses_tensor_cores: bool,
}

impl OpStats<'_> {
    fn rate(&self, per_call: Option<u64>) -> Option<f64> {
        let time = self.gpu.total_ns().filter(|time| *time > 0 && self.calls > 0)?;
        Some(per_call? as f64 * self.calls as f64 * 1e9 / time as f64)
    }

    pub fn flops_per_s(&self) -> Option<f64> {
        self.rate(self.shape?.executed_flops)
    }

    pub fn bytes_per_s(&self) -> Option<f64> {
        self.rate(self.shape?.bytes)
    }

    /// The share of the peak that the op reaches, on the roof that binds it.
    pub fn peak_percent(&self) -> Option<f64> {
        self.binding_roof().map(|(_, share)| 100.0 * share)
    }

    pub fn roof(&self) -> Option<Roof> {
        self.binding_roof().map(|(roof, _)| roof)
    }

    /// The roof that the op is closer to, since that one sets the least time that it could take.
    fn binding_roof(&self) -> Option<(Roof, f64)> {
        let (shape, device) = (self.shape?, self.device?);
        let memory = self.bytes_per_s().zip(peak_bytes(device)).map(|(rate, peak)| (Roof::Memory, rate / peak));
        if !shape.class.multiplies_matrices() {
            return memory;
        }
        let compute = self.flops_per_s()? / peak_flops(device, shape.dtype.as_deref()?, self.uses_tensor_cores)?;
        Some(memory.filter(|(_, share)| *share > compute).unwrap_or((Roof::Compute, compute)))
    }
}

/// What limits an op's speed: the GPU's arithmetic, or its memory's bandwidth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Roof {
    Compute,
    Memory,
}

impl Roof {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Memory => "memory",
        }
    }
}

pub fn ops<'a>(selection: &Selection<'a>) -> Vec<OpStats<'a>> {
    let profile = selection.profile;
    let mut rows: HashMap<(Option<NameId>, bool), OpStats> = HashMap::default();
    if profile.has_shapes() {
        for (process, work, tally) in selection.works() {
            let shape = profile.shape(work);
            let (text, is_first) =
                work.op.filter(|_| shape.is_some()).map_or((None, false), |(text, first)| (Some(text), first));
            let (backward, device) = (work.backward, process.device_of(work));
            let empty = OpStats { shape, backward, calls: 0, gpu: Tally::default(), device, uses_tensor_cores: false };
            let row = rows.entry((text, backward)).or_insert(empty);
            row.calls += if is_first { tally.count } else { 0 };
            row.gpu.merge(tally);
            row.uses_tensor_cores |=
                work.kernel().is_some_and(|id| profile.kernel(id).tensor_cores.answer == Answer::Yes);
        }
    }
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_by_key(|(key, row)| (row.gpu.rank(), *key));
    rows.into_iter().map(|(_, row)| row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matmul_is_rated_against_the_roof_that_binds_it() {
        // An A100, with 312 TFLOPS and 1,555 GB/s.
        let device = Device {
            capability: Some((8, 0)),
            multiprocessors: Some(108),
            clock_khz: Some(1_410_000),
            memory_clock_khz: Some(1_215_000),
            memory_bus_bits: Some(5120),
            ..Device::default()
        };
        for (rows, time_ns, roof, percent) in [(1, 43_200, Roof::Memory, 50.0), (4096, 587_600, Roof::Compute, 75.0)] {
            let shape = OpShape::parse(&format!("aten::mm(float16[{rows},4096],float16[4096,4096])"));
            let mut gpu = Tally::default();
            gpu.add(Some(crate::Span { start: 0, end: time_ns }));
            let (shape, device) = (shape.as_ref(), Some(&device));
            let op = OpStats { shape, backward: false, calls: 1, gpu, device, uses_tensor_cores: true };
            assert_eq!((op.roof(), op.peak_percent().map(f64::round)), (Some(roof), Some(percent)));
        }
    }
}
