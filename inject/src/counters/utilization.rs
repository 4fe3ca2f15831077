//! `--utilization`: PM sampling of one GPU.

use kerntap_trace::{Nanos, Utilization};

use crate::cupti::Cupti;
use crate::cupti::counters::{Chip, Collection, Failure, PmSampling};
use crate::recorder::Recorder;
use crate::sink::Event;

/// Tensor pipe, DRAM read and write, and whether anything runs. Together they take one pass.
const METRICS: [&str; 4] = [
    "sm__pipe_tensor_cycles_active_realtime.avg.pct_of_peak_sustained_elapsed",
    "dram__read_throughput.avg.pct_of_peak_sustained_elapsed",
    "dram__write_throughput.avg.pct_of_peak_sustained_elapsed",
    "gr__cycles_active.avg.pct_of_peak_sustained_elapsed",
];
/// A sample that is longer spans a pause in the sampling, or has no start.
const LONGEST_NS: u64 = 10_000_000;
/// Bounds one collection, however fast samples come.
const MAX_IMAGES: usize = 64;

pub struct PmSampler {
    sampling: PmSampling,
    device: u32,
    /// Where each of [`METRICS`] is among the collection's values.
    places: [Option<usize>; 4],
    pub has_lost_samples: bool,
}

impl PmSampler {
    pub fn start(recorder: &Recorder, cupti: &'static Cupti, device: u32) -> Result<Self, Failure> {
        let chip = Chip::for_pm_sampling(cupti, device, || has_several_gpus(recorder))?;
        // So that a host that cannot be made is not taken for a lack of metrics.
        chip.host()?;
        let names: Vec<String> = METRICS.into_iter().filter(|name| chip.has(name)).map(Into::into).collect();
        let places = METRICS.map(|wanted| names.iter().position(|name| name == wanted));
        if places[..3] == [None; 3] {
            return Err(Failure::Other("this GPU does not support sampling tensor-core or memory utilization"));
        }
        let sampling = PmSampling::start(cupti, device, Collection::new(&chip, names)?)?;
        Ok(Self { sampling, device, places, has_lost_samples: false })
    }

    pub fn collect(&mut self, recorder: &Recorder) -> Result<(), Failure> {
        for _ in 0..MAX_IMAGES {
            let decoded = self.sampling.decode()?;
            self.has_lost_samples |= decoded.has_overflowed;
            let samples: Vec<_> = (0..decoded.samples).filter_map(|index| self.sample(index)).collect();
            if !samples.is_empty() {
                recorder.sink.send(Event::Utilizations(samples));
            }
            self.sampling.empty_image()?;
            if !decoded.may_have_more() {
                break;
            }
        }
        Ok(())
    }

    /// With CUPTI's times. `None` if the GPU was idle.
    fn sample(&self, index: usize) -> Option<Utilization> {
        let times = self.sampling.times(index).ok()?;
        times.end.checked_sub(times.start).filter(|length| (1..=LONGEST_NS).contains(length))?;
        let values = self.sampling.values(index).ok()?;
        let percents = self.places.map(|place| Some(values[place?]).filter(|percent| percent.is_finite()));
        let [tensor, dram_read, dram_write, _] =
            percents.map(|percent| percent.map(|percent| (percent * 100.0).round() as u16));
        let (start, end) = (Nanos(times.start), Nanos(times.end));
        (percents[3] != Some(0.0)).then_some(Utilization {
            device: self.device,
            start,
            end,
            tensor,
            dram_read,
            dram_write,
        })
    }

    pub fn stop(mut self, recorder: &Recorder) -> Result<(), Failure> {
        self.sampling.stop()?;
        self.collect(recorder)
    }
}

/// As far as the process can tell.
fn has_several_gpus(recorder: &Recorder) -> bool {
    recorder.driver.device_count() != Some(1) || recorder.cuda_variables.selects_other_gpus
}
