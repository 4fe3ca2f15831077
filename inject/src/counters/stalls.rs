//! `--stalls`: PC sampling of one context.

use foldhash::HashMap;
use kerntap_trace::{Correlation, Record, Stalls, TextId};

use crate::cuda::Context;
use crate::cupti::Cupti;
use crate::cupti::counters::{Batch, Failure, OUT_OF_MEMORY, PcSampling};
use crate::recorder::Recorder;

/// Bounds one collection, however fast samples come.
const MAX_BATCHES: usize = 64;

pub struct PcSampler {
    sampling: PcSampling,
    encoder: StallEncoder,
    pub has_lost_samples: bool,
}

impl PcSampler {
    /// An exact one samples only between [`PcSampler::open`] and [`PcSampler::close`].
    pub fn start(
        recorder: &Recorder,
        cupti: &'static Cupti,
        context: Context<'static>,
        device: u32,
        is_exact: bool,
    ) -> Result<Self, Failure> {
        let (sampling, names) = PcSampling::enable(cupti, context, is_exact)?;
        let mut reasons = HashMap::default();
        for (index, name) in names {
            if let Some((_, reason)) = name.split_once("_stalled_")
                && !reason.ends_with("_not_issued")
                && let Some(id) = recorder.sink.intern(reason.as_bytes())
            {
                reasons.insert(index, id);
            }
        }
        Ok(Self { sampling, encoder: StallEncoder { device, reasons, launch: None }, has_lost_samples: false })
    }

    pub fn open(&mut self) -> Result<(), Failure> {
        self.sampling.start()
    }

    pub fn close(&mut self, recorder: &Recorder, launch: Correlation) -> Result<(), Failure> {
        self.encoder.launch = Some(launch);
        self.sampling.stop()?;
        self.collect(recorder)
    }

    pub fn collect(&mut self, recorder: &Recorder) -> Result<(), Failure> {
        for _ in 0..MAX_BATCHES {
            let batch = self.sampling.read();
            if let Err(Failure::Returned(_, OUT_OF_MEMORY)) = batch {
                // That is how a full buffer on the GPU is reported.
                self.has_lost_samples = true;
                break;
            }
            self.encoder.send(recorder, batch?);
            if !self.sampling.has_more() {
                break;
            }
        }
        Ok(())
    }

    pub fn stop(mut self, recorder: &Recorder) -> Result<(), Failure> {
        // An exact one was collected from when it was closed.
        let collected = if self.encoder.launch.is_some() { Ok(()) } else { self.collect(recorder) };
        self.encoder.send(recorder, &self.sampling.disable()?);
        collected
    }
}

/// Sums a batch of samples into one record for each kernel and launch.
struct StallEncoder {
    device: u32,
    /// By CUPTI's index. Each reason has a twin that counts only cycles without an issue, which is left out.
    reasons: HashMap<u32, TextId>,
    /// The launch that is being sampled alone, for samples that do not name theirs.
    launch: Option<Correlation>,
}

impl StallEncoder {
    fn send(&self, recorder: &Recorder, batch: &Batch) {
        let mut sums: HashMap<(&[u8], u32), HashMap<TextId, u64>> = HashMap::default();
        for instruction in batch.instructions() {
            let correlation = if self.launch.is_some() { instruction.correlation } else { 0 };
            let sum = sums.entry((instruction.kernel, correlation)).or_default();
            for count in instruction.stalls {
                if let Some(reason) = self.reasons.get(&count.pcSamplingStallReasonIndex) {
                    *sum.entry(*reason).or_default() += u64::from(count.samples);
                }
            }
        }
        for ((name, correlation), samples) in sums.into_iter().filter(|(_, samples)| !samples.is_empty()) {
            let launch = self.launch.map(|open| if correlation == 0 { open } else { Correlation(correlation) });
            let samples: Vec<_> = samples.into_iter().collect();
            let bytes = size_of_val(&samples[..]);
            let Some(kernel) = recorder.sink.intern(name) else { continue };
            recorder.sink.define(Record::Stalls(Stalls { device: self.device, kernel, launch, samples }), bytes);
        }
    }
}
