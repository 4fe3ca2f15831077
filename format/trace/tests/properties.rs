//! What is written is read back, and no cut, flipped bit or false claim costs more than the frames that it touches.

use kerntap_trace::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const HEADER: usize = 16;

/// Mostly the values at which differences and byte planes go wrong.
fn number() -> impl Strategy<Value = u64> {
    prop_oneof![0..300u64, any::<u64>(), select(&[u64::MAX, 1 << 63, (1 << 63) - 1, 1 << 32, u32::MAX as u64][..])]
}

fn memory_record() -> impl Strategy<Value = Record> {
    ([number(), number(), number(), number()], proptest::option::of(number()), 0..5_usize).prop_map(
        |([id, time, bytes, count], optional, choice)| {
            let (holder, device, time) = (HolderId(id as u32), count as u32, Nanos(time));
            let allocator = if id % 2 == 0 { Allocator::PyTorch } else { Allocator::Driver };
            let totals = MemoryTotals { tensor_bytes: bytes, reserved_bytes: optional, driver_bytes: count };
            let (site, forward_site, layer) = (SiteId(bytes as u32), SiteId(device), optional.map(|_| LayerId(device)));
            let held =
                |category| HeldBlocks { holder, category, layer, bytes, blocks: count, alive: (time, Nanos(id)) };
            match choice {
                0 => Record::MemoryHolders(vec![MemoryHolder {
                    id: holder,
                    device,
                    allocator,
                    site,
                    forward_site,
                    block_bytes: optional,
                }]),
                1 => {
                    let (reason, blocks) = (SnapshotReason::Failure, MemoryCategory::ALL.map(held).into());
                    Record::MemorySnapshot(MemorySnapshot { device, allocator, reason, time, totals, blocks })
                }
                2 => {
                    let tensors = [bytes, id, count, 0, u64::MAX];
                    Record::MemoryLevels(vec![MemoryLevel {
                        device,
                        time,
                        tensors,
                        reserved_bytes: optional,
                        driver_bytes: id,
                    }])
                }
                3 => Record::MemoryFloors(vec![MemoryFloor { holder, time, bytes }]),
                _ => Record::MemoryFailure(MemoryFailure {
                    holder,
                    time,
                    requested_bytes: bytes,
                    totals,
                    free_bytes: optional,
                    number: count,
                }),
            }
        },
    )
}

fn compiled() -> impl Strategy<Value = Record> {
    (any::<[u32; 3]>(), ".{0,9}", 0..5).prop_map(|([id, second, third], text, kind)| match kind {
        0 => Record::CompiledGraph(CompiledGraph {
            id,
            wrapper: text.clone(),
            line_map: vec![(second, third)],
            stacks: vec![text],
            ..CompiledGraph::default()
        }),
        1 => {
            let inputs = vec![CompiledInput { name: text, owners: vec![id], is_buffer: id % 2 == 0 }];
            Record::CompiledCall(CompiledCall { id, graph: second, tree: third, inputs })
        }
        2 => Record::CompiledSite(CompiledSite { site: SiteId(id), call: second, frame: third }),
        3 => {
            let modules = vec![TreeModule { layer: LayerId(id), parent: second, name: text.clone(), class: third }];
            Record::ModuleTree(ModuleTree { id, modules, classes: vec![vec![text]] })
        }
        _ => Record::SourceOutline(SourceOutline::of(text.clone(), &format!("class A:\n {text}"))),
    })
}

fn record() -> impl Strategy<Value = Record> {
    let rows = || vec([number(), number(), number(), number(), number()], 1..40);
    let call = |[a, b, c, start, end]: [u64; 5]| Call {
        name: TextId(a as u32),
        thread: ThreadId(b as u32),
        correlation: Correlation(c as u32),
        start: Nanos(start),
        end: Nanos(end),
        origin: Origin { site: SiteId(end as u32), sequence: start as u32, node: b as u32 },
    };
    let node = move |row: [u64; 5]| {
        let Call { thread, start: time, origin, .. } = call(row);
        GraphNode { id: row[0], original: row[2], thread, time, origin }
    };
    let launch = move |row: [u64; 5]| {
        let Call { thread, start: time, origin, .. } = call(row);
        Launch { thread, time, work: WorkId(row[0] as u32), origin }
    };
    let timing = |[a, time, elapsed_ns, slack_ns, _]: [u64; 5]| Timing {
        thread: ThreadId(a as u32),
        time: Nanos(time),
        elapsed_ns,
        slack_ns,
    };
    let sample = |[a, b, c, time, _]: [u64; 5]| Sample {
        thread: ThreadId(a as u32),
        time: Nanos(time),
        site: SiteId(b as u32),
        collecting: c % 2 == 0,
    };
    let activity = |[a, b, start, end, graph_node]: [u64; 5]| Activity {
        work: WorkId(a as u32),
        correlation: Correlation(b as u32),
        start: Nanos(start),
        end: Nanos(end),
        graph_node,
    };
    let range = |[a, b, c, time, key]: [u64; 5]| RangeEvent {
        kind: [RangeKind::Mark, RangeKind::Push, RangeKind::Pop, RangeKind::Start, RangeKind::End][key as usize % 5],
        thread: ThreadId(a as u32),
        time: Nanos(time),
        domain: TextId(b as u32),
        text: TextId(c as u32),
        key,
    };
    let utilization = |[a, b, c, start, end]: [u64; 5]| {
        let [tensor, dram_read, dram_write] = [a, b, c].map(|share| (share % 3 > 0).then_some(share as u16));
        Utilization { device: a as u32, start: Nanos(start), end: Nanos(end), tensor, dram_read, dram_write }
    };
    let named = || vec((any::<u32>().prop_map(TextId), number()), 0..9);
    let launch_id = || any::<u32>().prop_map(Correlation);
    let exit = || prop_oneof![any::<u8>().prop_map(Exit::Status), any::<u8>().prop_map(Exit::Signal)];
    let usage_reading = ([number(), number(), number()], vec((any::<u32>(), number()), 0..4)).prop_map(
        |([start, end, used_bytes], processes)| UsageReading {
            during: (Nanos(start), Nanos(end)),
            used_bytes,
            processes,
        },
    );
    let place =
        |number: u64| Place { device: number as u32, context: (number >> 16) as u32, stream: (number >> 32) as u32 };
    let stream = move |[a, b, finished, next, stalled_ns]: [u64; 5]| StreamProgress {
        place: place(a),
        finished_until: Nanos(finished),
        next_marker: (b % 2 == 0).then_some(Nanos(next)),
        stalled_ns,
        has_markers: b % 3 == 0,
    };
    let wait = (number(), ".*", proptest::option::of(number())).prop_map(move |(start, name, stream)| BlockingCall {
        thread: ThreadId(start as u32),
        name,
        start: Nanos(start),
        stream: stream.map(place),
    });
    let stack = any::<(Option<u32>, bool, u32)>().prop_map(|(thread, is_main, site)| ThreadStack {
        thread: thread.map(ThreadId),
        is_main,
        site: SiteId(site),
    });
    let reason = {
        use ProgressReason::*;
        select(&[Stalled, Stuck, Resumed, Faulted, Asked, Ended][..])
    };
    let progress = (number(), reason, rows(), vec(wait, 0..4), vec(stack, 0..4)).prop_map(
        move |(time, reason, rows, waits, stacks)| Progress {
            time: Nanos(time),
            reason,
            streams: rows.into_iter().map(stream).collect(),
            waits,
            stacks,
        },
    );
    let fault = (any::<([u32; 4], Option<u32>)>(), ".*", ".*", number()).prop_map(
        |(([code, kernel, thread, site], device), name, call, time)| {
            let (kernel, thread, site) = (TextId(kernel), ThreadId(thread), SiteId(site));
            GpuFault { code, name, device, call, kernel, thread, time: Nanos(time), site }
        },
    );
    let launched = |[a, b, ..]: [u64; 5]| Launched { correlation: Correlation(a as u32), work: WorkId(b as u32) };
    let layout_node = (proptest::option::of(any::<u32>().prop_map(WorkId)), number(), vec(any::<u32>(), 0..4))
        .prop_map(|(work, capture, dependencies)| LayoutNode { work, capture, dependencies });
    let graph_state =
        (any::<[u32; 2]>(), number(), number(), ".*").prop_map(|([graph, layout], time, earlier_replays, refusal)| {
            GraphState { graph, time: Nanos(time), earlier_replays, layout, refusal }
        });
    let graph_times = (any::<(u32, bool)>(), number(), number(), vec(number(), 0..9)).prop_map(
        |((layout, is_first_launch), time, overhead_ns, elapsed_ns)| GraphTimes {
            layout,
            time: Nanos(time),
            is_first_launch,
            overhead_ns,
            elapsed_ns,
        },
    );
    prop_oneof![
        (any::<u32>(), vec(layout_node, 0..9)).prop_map(|(id, nodes)| Record::GraphLayout(GraphLayout { id, nodes })),
        graph_state.prop_map(Record::GraphState),
        compiled(),
        graph_times.prop_map(Record::GraphTimes),
        progress.prop_map(Record::Progress),
        fault.prop_map(Record::GpuFault),
        memory_record(),
        any::<(u32, bool)>()
            .prop_map(|(name, can_assert)| Record::KernelAsserts(KernelAsserts { name: TextId(name), can_assert })),
        rows().prop_map(move |rows| Record::Launched(rows.into_iter().map(launched).collect())),
        any::<(u32, Vec<(u32, u64)>)>()
            .prop_map(|(id, frames)| Record::NativeSite(NativeSite { id: SiteId(id), frames })),
        (any::<u32>(), binary()).prop_map(|(id, binary)| Record::NativeBinary(NativeBinary { id, binary })),
        (binary(), number(), any::<(String, Option<(String, u32)>, bool)>()).prop_map(
            |(binary, address, (function, source, is_cuda))| Record::NativeSymbols(NativeSymbols {
                binary,
                addresses: vec![(address, vec![SourceFrame { function, source, is_cuda }])]
            })
        ),
        (any::<(u32, u64, u32)>(), select(&[ThreadState::Running, ThreadState::Waiting, ThreadState::Descheduled][..]))
            .prop_map(|((thread, time, binary), state)| Record::ThreadSample(ThreadSample {
                thread: ThreadId(thread),
                time: Nanos(time),
                state,
                binary: TextId(binary)
            })),
        exit().prop_map(Record::ProcessExit),
        exit().prop_map(Record::CommandExit),
        (vec(any::<u8>(), 0..40), any::<[u8; 16]>(), proptest::option::of(number()), vec(usage_reading, 0..9))
            .prop_map(|(boot_id, uuid, used_before, readings)| Record::DeviceUsage(DeviceUsage {
                boot_id,
                uuid,
                used_before,
                readings
            })),
        rows().prop_map(move |rows| Record::Utilizations(rows.into_iter().map(utilization).collect())),
        (any::<u32>(), proptest::option::of(launch_id()), named()).prop_map(
            |(device, launch, samples)| Record::Stalls(Stalls { device, kernel: TextId(device), launch, samples })
        ),
        (launch_id(), vec(any::<u32>(), 0..9), named()).prop_map(|(launch, metrics, values)| Record::Measurement(
            Measurement { launch, passes: launch.0, metrics, values }
        )),
        (any::<u32>(), vec(any::<u8>(), 0..60)).prop_map(|(id, bytes)| Record::Text(Text { id: TextId(id), bytes })),
        (".*", ".*").prop_map(|(id, message)| Record::Note(Note { id, message })),
        number().prop_map(Record::Dropped),
        vec((any::<u32>().prop_map(WorkId), number()), 0..9).prop_map(Record::Unlisted),
        rows().prop_map(move |rows| Record::Launches(rows.into_iter().map(launch).collect())),
        rows().prop_map(move |rows| {
            let sampled = |Call { name, thread, correlation, start, end, origin }| SampledCall {
                function: name.0,
                target: correlation.0,
                thread,
                start,
                end,
                origin,
            };
            Record::SampledCalls(rows.into_iter().map(call).map(sampled).collect())
        }),
        (any::<u32>(), ".*", any::<u8>()).prop_map(|(id, name, effect)| Record::SampledFunction(SampledFunction {
            id,
            name,
            effect,
            place: None
        })),
        rows().prop_map(move |rows| Record::Timings(rows.into_iter().map(timing).collect())),
        rows().prop_map(move |rows| Record::GraphNodes(rows.into_iter().map(node).collect())),
        rows().prop_map(move |rows| Record::Samples(rows.into_iter().map(sample).collect())),
        rows().prop_map(move |rows| Record::Calls(rows.into_iter().map(call).collect())),
        rows().prop_map(move |rows| Record::Activities(rows.into_iter().map(activity).collect())),
        rows().prop_map(move |rows| Record::Ranges(rows.into_iter().map(range).collect())),
    ]
}

fn binary() -> impl Strategy<Value = Binary> {
    (vec(any::<u8>(), 0..40), vec(any::<u8>(), 0..20), any::<Option<(u64, i64)>>())
        .prop_map(|(path, build_id, stamp)| Binary { path, build_id, stamp })
}

fn frames() -> impl Strategy<Value = Vec<Vec<Record>>> {
    vec(vec(record(), 1..4), 1..6)
}

fn write(frames: &[Vec<Record>]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), SourceId(7)).unwrap();
    for frame in frames {
        frame.iter().for_each(|record| writer.record(record).unwrap());
        writer.flush().unwrap();
    }
    writer.into_sink()
}

/// How many frames lie wholly within the first `length` bytes.
fn whole_frames(frames: &[Vec<Record>], length: usize) -> usize {
    (1..=frames.len()).filter(|count| write(&frames[..*count]).len() <= length).count()
}

fn read(bytes: &[u8]) -> Result<(Vec<Vec<Record>>, Vec<Note>), ReadError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let mut reader = Reader::open(&[file.path()])?;
    let mut frames = Vec::new();
    while let Some(frame) = reader.next_frame()? {
        frames.push(frame.records().collect());
    }
    Ok((frames, reader.finish()))
}

fn sealed(parts: &[&[u8]]) -> Vec<u8> {
    let bytes = parts.concat();
    [&bytes[..], &crc32fast::hash(&bytes).to_le_bytes()].concat()
}

/// A trace of one frame, built from docs/trace-format.md alone.
fn by_hand(contents: &[u8], plain_len: u32) -> Vec<u8> {
    let stored = zstd::bulk::compress(contents, 1).unwrap();
    let words = [0, stored.len() as u32, plain_len, crc32fast::hash(&stored)].map(u32::to_le_bytes);
    let frame = sealed(&[b"\xf5KTF", &[9; 8], words.as_flattened()]);
    [sealed(&[b"KERNTAP\n", &1u32.to_le_bytes()]), frame, stored].concat()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn records_come_back_as_written(frames in frames()) {
        prop_assert_eq!(read(&write(&frames)).unwrap(), (frames, vec![]));
    }

    #[test]
    fn a_cut_file_gives_its_whole_frames(frames in frames(), cut: Index) {
        let bytes = write(&frames);
        let length = HEADER + cut.index(bytes.len() - HEADER);
        let whole = &frames[..whole_frames(&frames, length)];
        let (read, notes) = read(&bytes[..length]).unwrap();
        prop_assert_eq!(read, whole);
        prop_assert_eq!(notes.is_empty(), write(whole).len() == length);
    }

    #[test]
    fn a_flipped_bit_costs_only_its_frame(mut frames in frames(), at: Index, bit in 0..8) {
        let mut bytes = write(&frames);
        let at = at.index(bytes.len());
        bytes[at] ^= 1u8 << bit;
        if at >= HEADER {
            frames.remove(whole_frames(&frames, at));
        }
        let (read, notes) = read(&bytes).unwrap();
        prop_assert_eq!(read, frames);
        prop_assert_eq!(notes.iter().map(|note| &*note.id).collect::<Vec<_>>(), ["damaged"]);
    }

    #[test]
    fn any_contents_under_a_good_checksum_are_read_without_harm(kind in 0..40u8, payload in vec(any::<u8>(), 0..60)) {
        let contents = [&[kind, payload.len() as u8][..], &payload].concat();
        let (frames, _) = read(&by_hand(&contents, contents.len() as u32)).unwrap();
        prop_assert!(frames.len() == 1 && frames[0].len() <= 1);
    }
}

#[test]
fn unknown_kinds_are_skipped_with_one_note() {
    let contents = [200, 3, 1, 2, 3, 10, 1, 42, 99, 0, 200, 0];
    let (frames, notes) = read(&by_hand(&contents, 12)).unwrap();
    assert_eq!(frames, [[Record::Dropped(42)]]);
    assert!(matches!(&notes[..], [note] if note.id == "unknown-records"), "{notes:?}");
    assert!(
        notes[0].message.starts_with("skipped 3 records that this version of kerntap does not support (kinds 99, 200)")
    );
}

#[test]
fn a_malformed_record_is_skipped_by_its_length() {
    // A mode with an unknown variant, a device without its fields, and a batch with a column of the wrong length.
    for malformed in [&[3, 1, 9][..], &[4, 1, 0], &[32, 4, 2, 1, 1, 0]] {
        let contents = [malformed, &[10, 1, 42]].concat();
        let (frames, _) = read(&by_hand(&contents, contents.len() as u32)).unwrap();
        assert!(matches!(&frames[0][..], [Record::Note(note), Record::Dropped(42)] if note.id == "damaged"));
    }
}

#[test]
fn a_frame_full_of_malformed_records_is_abandoned() {
    let (frames, _) = read(&by_hand(&[3, 1, 9].repeat(1000), 3000)).unwrap();
    assert_eq!(frames[0].len(), 17);
}

#[test]
fn rows_are_written_in_the_released_order() {
    let mut writer = Writer::new(Vec::new(), SourceId(7)).unwrap();
    writer.timing(Timing::default()).unwrap();
    writer.launch(Launch::default()).unwrap();
    writer.activity(Activity::default()).unwrap();
    writer.call(Call::default()).unwrap();
    writer.sample(Sample::default()).unwrap();
    writer.graph_node(GraphNode::default()).unwrap();
    writer.range(RangeEvent::default()).unwrap();
    writer.row(Utilization::default()).unwrap();
    writer.flush().unwrap();
    let batches = vec![
        Record::Ranges(vec![RangeEvent::default()]),
        Record::GraphNodes(vec![GraphNode::default()]),
        Record::Samples(vec![Sample::default()]),
        Record::Calls(vec![Call::default()]),
        Record::Activities(vec![Activity::default()]),
        Record::Launches(vec![Launch::default()]),
        Record::Timings(vec![Timing::default()]),
        Record::Utilizations(vec![Utilization::default()]),
    ];
    assert_eq!(writer.into_sink(), write(&[batches]));
}

#[test]
fn an_absurd_size_is_refused() {
    let (frames, notes) = read(&by_hand(&[10, 1, 42], u32::MAX)).unwrap();
    assert!(frames.is_empty());
    assert!(notes[0].message.contains("impossible size"), "{notes:?}");
}

#[test]
fn a_newer_format_is_named() {
    let error = read(&sealed(&[b"KERNTAP\n", &99u32.to_le_bytes()])).unwrap_err();
    assert!(matches!(error, ReadError::Newer { version: 99, .. }), "{error}");
}

#[test]
fn a_trace_given_twice_is_read_once() {
    let bytes = write(&[vec![Record::Dropped(1)], vec![Record::Dropped(2)]]);
    assert_eq!(read(&[&bytes, &bytes[HEADER..]].concat()).unwrap().0.len(), 2);
}

#[test]
fn a_frame_cannot_claim_rows_without_end() {
    // Each is a batch of 65,536 calls with no columns.
    let contents = [32, 6, 252, 0, 0, 1, 0, 0].repeat(1000);
    let (frames, _) = read(&by_hand(&contents, 8000)).unwrap();
    assert!(matches!(&frames[0][..], [Record::Calls(_), Record::Note(note)] if note.id == "damaged"));
}

/// How many frames of so many equal ones are read, and the notes.
fn read_repeated(contents: &[u8], plain_len: u32, count: u32) -> (u32, Vec<Note>) {
    let stored = zstd::bulk::compress(contents, 1).unwrap();
    let frame = |sequence: u32| {
        let words = [sequence, stored.len() as u32, plain_len, crc32fast::hash(&stored)].map(u32::to_le_bytes);
        [sealed(&[b"\xf5KTF", &[9; 8], words.as_flattened()]), stored.clone()].concat()
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, Vec::from_iter(write(&[]).into_iter().chain((0..count).flat_map(frame)))).unwrap();
    let mut reader = Reader::open(&[file.path()]).unwrap();
    (std::iter::from_fn(|| reader.next_frame().unwrap()).count() as u32, reader.finish())
}

#[test]
fn a_small_file_cannot_unpack_without_end() {
    let (full_of_calls, a_count) = (&[32, 6, 252, 0, 0, 1, 0, 0][..], &[10, 1, 42][..]);
    assert_eq!(read_repeated(a_count, 3, 2000), (2000, vec![]));
    for (contents, plain_len) in [(full_of_calls, 8), (a_count, 1 << 20)] {
        let (frames, notes) = read_repeated(contents, plain_len, 2000);
        assert!((200..400).contains(&frames), "{frames}");
        assert!(notes[0].id == "damaged" && notes[0].message.contains("decompress to far more"), "{notes:?}");
    }
}
