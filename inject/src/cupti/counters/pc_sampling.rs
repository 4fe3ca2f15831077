//! CUPTI's PC sampling, which counts why the warps of one context stall.

use std::ffi::c_char;
use std::mem::{ManuallyDrop, offset_of};

use cudarc::cupti::sys::{
    CUpti_PCSamplingConfigurationAttributeType as Attribute, CUpti_PCSamplingConfigurationInfo, CUpti_PCSamplingData,
    CUpti_PCSamplingPCData, CUpti_PCSamplingStallReason,
};

use super::call::call;
use super::failure::Failure;
use crate::cuda::Context;
use crate::cupti::Cupti;
use crate::os::c_bytes;

/// Each multiprocessor is sampled once in 2 to this power of its cycles: every 2.4 µs, and for one launch every 0.6.
const PERIOD: u64 = 12;
const EXACT_PERIOD: u64 = 10;
/// `CUpti_PCSamplingCollectionMode`. Only the second knows the launch, and it costs 16 to 35 times a step.
const CONTINUOUS: u64 = 1;
const SERIALIZED: u64 = 2;
/// The instructions in one batch. When sampling ends, those beyond one batch are lost.
const BATCH: usize = 20_000;
const NAME_BYTES: usize = 128;
/// The API version of CUDA 12.4. Before it, an instruction ends where `correlationId` now starts.
const NAMES_LAUNCHES_SINCE: u32 = 22;
/// That of 12.8. It is Update 1 that can sample beside a trace, and it has the same.
const BESIDE_A_TRACE_SINCE: u32 = 26;

pub struct SampledInstruction<'a> {
    pub kernel: &'a [u8],
    /// Zero if this CUPTI does not name the launch.
    pub correlation: u32,
    pub stalls: &'a [CUpti_PCSamplingStallReason],
}

// In the header these are packed, and then aligned to 8.
const _: () = assert!(size_of::<CUpti_PCSamplingPCData>() == 64 && size_of::<CUpti_PCSamplingData>() == 80);

/// Memory that CUPTI writes samples to, from threads of its own too. So it is held by pointers alone.
pub struct Batch {
    data: *mut CUpti_PCSamplingData,
    instructions: *mut [CUpti_PCSamplingPCData],
    reasons: *mut [CUpti_PCSamplingStallReason],
    /// How far apart this CUPTI takes the instructions to be.
    stride: usize,
}

impl Batch {
    fn new(cupti: &Cupti, reason_count: usize) -> Self {
        // SAFETY: zeros are valid for all three structs.
        let (reason, instruction, data): (_, CUpti_PCSamplingPCData, CUpti_PCSamplingData) =
            unsafe { std::mem::zeroed() };
        let reasons: *mut [CUpti_PCSamplingStallReason] =
            Box::into_raw(vec![reason; BATCH * reason_count].into_boxed_slice());
        let stride = match cupti.version {
            NAMES_LAUNCHES_SINCE.. => size_of::<CUpti_PCSamplingPCData>(),
            _ => offset_of!(CUpti_PCSamplingPCData, correlationId),
        };
        let instructions = Box::into_raw(vec![instruction; BATCH].into_boxed_slice());
        for index in 0..BATCH {
            // SAFETY: the stride is a multiple of 8 and at most the struct's size, and nobody else has the memory yet.
            let instruction = unsafe { &mut *instructions.cast::<CUpti_PCSamplingPCData>().byte_add(index * stride) };
            instruction.size = stride;
            instruction.stallReason = reasons.cast::<CUpti_PCSamplingStallReason>().wrapping_add(index * reason_count);
        }
        let size = size_of::<CUpti_PCSamplingData>();
        let data = CUpti_PCSamplingData { size, collectNumPcs: BATCH, pPcData: instructions.cast(), ..data };
        Self { data: Box::into_raw(Box::new(data)), instructions, reasons, stride }
    }

    fn header(&self) -> CUpti_PCSamplingData {
        // SAFETY: `data` is a box that is only freed with the batch.
        unsafe { self.data.read_volatile() }
    }

    pub fn instructions(&self) -> impl Iterator<Item = SampledInstruction<'_>> {
        let header = self.header();
        let has_correlation = self.stride > offset_of!(CUpti_PCSamplingPCData, correlationId);
        (0..header.totalNumPcs.min(BATCH)).map(move |index| {
            // SAFETY: CUPTI has filled `totalNumPcs` instructions, each with a name that it never frees and with
            // `stallReasonCount` reasons. It does not write to a batch that `PcSampling` has lent out or given up.
            unsafe {
                let instruction = header.pPcData.byte_add(index * self.stride).read();
                SampledInstruction {
                    kernel: c_bytes(instruction.functionName),
                    correlation: if has_correlation { instruction.correlationId } else { 0 },
                    stalls: std::slice::from_raw_parts(instruction.stallReason, instruction.stallReasonCount),
                }
            }
        })
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        // SAFETY: they are the boxes from `new`, and `PcSampling` gives up a batch only when CUPTI is done with it.
        drop(unsafe { (Box::from_raw(self.data), Box::from_raw(self.instructions), Box::from_raw(self.reasons)) });
    }
}

/// CUPTI's index of each stall reason, with its name.
type StallReasons = Vec<(u32, String)>;

/// PC sampling that is enabled in one context.
pub struct PcSampling {
    cupti: &'static Cupti,
    context: Context<'static>,
    /// CUPTI fills this one by itself, so it is leaked unless sampling has been disabled.
    configured: ManuallyDrop<Batch>,
    /// CUPTI fills this one only during [`PcSampling::read`].
    requested: Batch,
}

// SAFETY: a context and its sampling belong to no thread, and the batches are owned by this struct alone.
unsafe impl Send for PcSampling {}

impl PcSampling {
    /// Exact sampling serializes kernels, and only runs between [`PcSampling::start`] and [`PcSampling::stop`].
    pub fn enable(
        cupti: &'static Cupti,
        context: Context<'static>,
        is_exact: bool,
    ) -> Result<(Self, StallReasons), Failure> {
        if !is_exact && cupti.version < BESIDE_A_TRACE_SINCE && cupti.address_of("cuptiPCSamplingEnable").is_some() {
            let remedy = "--stalls=exact, or the libcupti of CUDA 12.8 Update 1 or later";
            return Err(Failure::Defect { what: "cannot sample while it traces", remedy });
        }
        // SAFETY: a `Context` is live.
        unsafe {
            call!(cupti, cuptiPCSamplingEnable, CUpti_PCSamplingEnableParams { ctx: context.handle().cast() } ending ctx)
        }?;
        let configured = Self::configure(cupti, context, is_exact);
        if configured.is_err() {
            let _ = disable(cupti, context);
        }
        configured
    }

    fn configure(
        cupti: &'static Cupti,
        context: Context<'static>,
        is_exact: bool,
    ) -> Result<(Self, StallReasons), Failure> {
        let mut count = 0;
        // SAFETY: a `Context` is live, and the call only writes the count.
        unsafe {
            call!(cupti, cuptiPCSamplingGetNumStallReasons, CUpti_PCSamplingGetNumStallReasonsParams {
                ctx: context.handle().cast(),
                numStallReasons: &raw mut count,
            } ending numStallReasons)
        }?;
        // CUPTI may keep the list of indices.
        let (indices, mut names) = (vec![0u32; count].leak(), vec![[0u8; NAME_BYTES]; count]);
        let mut name_addresses: Vec<*mut c_char> = names.iter_mut().map(|name| name.as_mut_ptr().cast()).collect();
        let (configured, requested) = (Batch::new(cupti, count), Batch::new(cupti, count));
        let settings = [
            (
                Attribute::CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD,
                [if is_exact { EXACT_PERIOD } else { PERIOD }, 0],
            ),
            (
                Attribute::CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_STALL_REASON,
                [count as u64, indices.as_mut_ptr() as u64],
            ),
            (
                Attribute::CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE,
                [if is_exact { SERIALIZED } else { CONTINUOUS }, 0],
            ),
            (Attribute::CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER, [configured.data as u64, 0]),
        ];
        let by_hand = (Attribute::CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_ENABLE_START_STOP_CONTROL, [1, 0]);
        // SAFETY: a `Context` is live, and each list has `count` places. Every member of a setting's union starts
        // with its values, in words of which both architectures store the low half first.
        unsafe {
            call!(cupti, cuptiPCSamplingGetStallReasons, CUpti_PCSamplingGetStallReasonsParams {
                ctx: context.handle().cast(),
                numStallReasons: count,
                stallReasonIndex: indices.as_mut_ptr(),
                stallReasons: name_addresses.as_mut_ptr(),
            } ending stallReasons)?;
            let to_info = |(attribute, [first, second]): (Attribute, [u64; 2])| {
                let mut info: CUpti_PCSamplingConfigurationInfo = std::mem::zeroed();
                (info.attributeType, info.attributeData.invalidData.data) = (attribute, [first, second, 0]);
                info
            };
            let mut settings: Vec<_> = settings.into_iter().chain(is_exact.then_some(by_hand)).map(to_info).collect();
            call!(cupti, cuptiPCSamplingSetConfigurationAttribute, CUpti_PCSamplingConfigurationInfoParams {
                ctx: context.handle().cast(),
                numAttributes: settings.len(),
                pPCSamplingConfigurationInfo: settings.as_mut_ptr(),
            } ending pPCSamplingConfigurationInfo)?;
        }
        let reason = |(index, name): (&u32, &[u8; NAME_BYTES])| {
            Some((*index, str::from_utf8(name.split(|byte| *byte == 0).next()?).ok()?.to_owned()))
        };
        let reasons = indices.iter().zip(&names).filter_map(reason).collect();
        Ok((Self { cupti, context, configured: ManuallyDrop::new(configured), requested }, reasons))
    }

    pub fn start(&mut self) -> Result<(), Failure> {
        let ctx = self.context.handle().cast();
        // SAFETY: a `Context` is live.
        unsafe { call!(self.cupti, cuptiPCSamplingStart, CUpti_PCSamplingStartParams { ctx: ctx } ending ctx) }
            .map(drop)
    }

    pub fn stop(&mut self) -> Result<(), Failure> {
        let ctx = self.context.handle().cast();
        // SAFETY: a `Context` is live.
        unsafe { call!(self.cupti, cuptiPCSamplingStop, CUpti_PCSamplingStopParams { ctx: ctx } ending ctx) }.map(drop)
    }

    /// Takes the next batch of samples from CUPTI.
    pub fn read(&mut self) -> Result<&Batch, Failure> {
        // SAFETY: a `Context` is live. Nothing borrows the batch, and it has room for `collectNumPcs` instructions.
        unsafe {
            (*self.requested.data).totalNumPcs = 0;
            call!(self.cupti, cuptiPCSamplingGetData, CUpti_PCSamplingGetDataParams {
                ctx: self.context.handle().cast(),
                pcSamplingData: self.requested.data.cast(),
            } ending pcSamplingData)
        }?;
        Ok(&self.requested)
    }

    /// Whether CUPTI holds samples beyond those of the last [`PcSampling::read`].
    pub fn has_more(&self) -> bool {
        self.requested.header().remainingNumPcs != 0 || self.configured.header().totalNumPcs != 0
    }

    /// Ends the sampling, and returns the last samples.
    pub fn disable(self) -> Result<Batch, Failure> {
        if let Err(failure) = disable(self.cupti, self.context) {
            // CUPTI may go on writing to the batches.
            std::mem::forget(self);
            return Err(failure);
        }
        Ok(ManuallyDrop::into_inner(self.configured))
    }
}

/// It puts the last samples into the batch that CUPTI was configured with.
fn disable(cupti: &Cupti, context: Context) -> Result<(), Failure> {
    let ctx = context.handle().cast();
    // SAFETY: a `Context` is live.
    unsafe { call!(cupti, cuptiPCSamplingDisable, CUpti_PCSamplingDisableParams { ctx: ctx } ending ctx) }.map(drop)
}
