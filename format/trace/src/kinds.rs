//! The table of record kinds. The [`Record`] enum, its encoding, its decoding and the writer's buffers all come from it.
//!
//! A released kind keeps its number and its fields. New data gets a new kind, which older readers skip with a note.

use crate::compiled::{CompiledCall, CompiledGraph, CompiledSite, ModuleTree, SourceOutline};
use crate::encoding::{Malformed, count_rows, get, get_rows, put, put_rows};
use crate::graphs::{GraphLayout, GraphState, GraphTimes};
use crate::native::{NativeBinary, NativeSite, NativeSymbols, ThreadSample};
use crate::payloads::{PayloadSchema, RangePayload};
use crate::sampled_calls::{SampledCall, SampledFunction, UnlistedCalls};
use crate::{
    Activity, AutogradThread, Call, CountersAsked, Device, DeviceUsage, Disturbance, Dla, Exit, GpuFault, GraphNode,
    KernelAsserts, Launch, Launched, Layer, MachineCode, Measurement, MemoryFailure, MemoryFloor, MemoryHolder,
    MemoryLevel, MemorySnapshot, Mode, Nanos, Note, OpSite, Process, Progress, RangeEvent, Run, Sample, Site, Stalls,
    Text, ThreadName, Timing, Utilization, Window, Work, WorkId,
};

/// A row of a batched kind, which [`Writer::row`](crate::Writer::row) accepts.
pub trait BatchRow {
    #[doc(hidden)]
    fn add_to(self, pending: &mut PendingRows);
}

macro_rules! records {
    (
        single { $($(#[$doc:meta])* $kind:literal => $name:ident($payload:ty),)* }
        batched { $($(#[$batch_doc:meta])* $batch_kind:literal => $batch:ident($row:ty),)* }
    ) => {
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Record {
            $($(#[$doc])* $name($payload),)*
            $($(#[$batch_doc])* $batch(Vec<$row>),)*
        }

        impl Record {
            pub(crate) fn encode(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$name(payload) => put($kind, payload, out),)*
                    $(Self::$batch(rows) => put_rows($batch_kind, rows, out),)*
                }
            }

            /// Returns `None` for an unknown kind.
            // The lint makes it a compile error to give two kinds the same number.
            #[deny(unreachable_patterns)]
            pub(crate) fn decode(kind: u16, payload: &[u8]) -> Result<Option<Self>, Malformed> {
                Ok(match kind {
                    $($kind => Some(Self::$name(get(payload)?)),)*
                    $($batch_kind => Some(Self::$batch(get_rows(payload)?)),)*
                    _ => None,
                })
            }

            pub(crate) fn is_known(kind: u16) -> bool {
                [$($kind,)* $($batch_kind,)*].contains(&kind)
            }

            /// How many rows decoding this payload would unpack.
            pub(crate) fn count_rows(kind: u16, payload: &[u8]) -> usize {
                if [$($batch_kind),*].contains(&kind) { count_rows(payload) } else { 0 }
            }
        }

        /// The rows that wait for the writer's next frame. Each buffer has the name of its variant of [`Record`].
        #[derive(Default)]
        #[allow(non_snake_case)]
        pub struct PendingRows {
            $($batch: Vec<$row>,)*
        }

        impl PendingRows {
            pub(crate) fn count(&self) -> usize {
                0 $(+ self.$batch.len())*
            }

            /// Encodes the rows in the table's order, and empties the buffers.
            pub(crate) fn drain_into(&mut self, out: &mut Vec<u8>) {
                $(put_rows($batch_kind, &std::mem::take(&mut self.$batch), out);)*
            }
        }

        $(impl BatchRow for $row {
            #[inline]
            fn add_to(self, pending: &mut PendingRows) {
                pending.$batch.push(self);
            }
        })*
    };
}

// A frame holds its batches in the order of this table, so a batch must come after any batch that it refers to.
records! {
    single {
        1 => Run(Run),
        2 => Process(Process),
        3 => Mode(Mode),
        4 => Device(Device),
        5 => Text(Text),
        6 => ThreadName(ThreadName),
        7 => Work(Work),
        8 => Window(Window),
        9 => Note(Note),
        /// This many more events were lost.
        10 => Dropped(u64),
        /// All that happened until this time is written. A process is complete if its last record is an end:
        /// more follows one when an `exec` fails.
        11 => End(Nanos),
        12 => Site(Site),
        13 => OpSite(OpSite),
        14 => Layer(Layer),
        15 => AutogradThread(AutogradThread),
        16 => MachineCode(MachineCode),
        /// For each work id, the number of launches that a long sampled recording counted but did not list.
        17 => Unlisted(Vec<(WorkId, u64)>),
        18 => Dla(Dla),
        19 => CountersAsked(CountersAsked),
        20 => Stalls(Stalls),
        21 => Measurement(Measurement),
        22 => Disturbance(Disturbance),
        23 => MemoryHolders(Vec<MemoryHolder>),
        24 => MemorySnapshot(MemorySnapshot),
        25 => MemoryLevels(Vec<MemoryLevel>),
        26 => MemoryFloors(Vec<MemoryFloor>),
        27 => MemoryFailure(MemoryFailure),
        28 => DeviceUsage(DeviceUsage),
        /// The process is about to end in this way. One that is killed from outside, or crashes, writes none.
        29 => ProcessExit(Exit),
        /// How the command that the launcher started has ended.
        30 => CommandExit(Exit),
        /// From this time on, sample mode records copies, synchronizations and allocations, and times each collective.
        70 => SamplesCalls(Nanos),
        71 => SampledFunction(SampledFunction),
        72 => UnlistedCalls(Vec<UnlistedCalls>),
        /// A long sampled recording lists this time because a step in it was slow, so it is no fair sample of the run.
        74 => SlowWindow(Window),
        /// This many more slowdowns were seen, and not listed for lack of allowance.
        75 => UnlistedSlowdowns(u64),
        90 => NativeBinary(NativeBinary),
        91 => NativeSite(NativeSite),
        92 => NativeSymbols(NativeSymbols),
        93 => ThreadSample(ThreadSample),
        31 => Progress(Progress),
        48 => GpuFault(GpuFault),
        49 => KernelAsserts(KernelAsserts),
        80 => CompiledGraph(CompiledGraph),
        81 => CompiledCall(CompiledCall),
        82 => CompiledSite(CompiledSite),
        83 => ModuleTree(ModuleTree),
        84 => SourceOutline(SourceOutline),
        85 => PayloadSchema(PayloadSchema),
        86 => RangePayload(RangePayload),
        60 => GraphLayout(GraphLayout),
        61 => GraphState(GraphState),
        62 => GraphTimes(GraphTimes),
    }
    batched {
        34 => Ranges(RangeEvent),
        35 => GraphNodes(GraphNode),
        36 => Samples(Sample),
        32 => Calls(Call),
        40 => Launched(Launched),
        33 => Activities(Activity),
        73 => SampledCalls(SampledCall),
        37 => Launches(Launch),
        38 => Timings(Timing),
        39 => Utilizations(Utilization),
    }
}
