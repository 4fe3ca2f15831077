//! What went wrong in a recording: counted while it is read, and then put in words.

use kerntap_trace::{CounterKind, Note, NoteId, ReadError};

use crate::units::count;
use crate::{Health, RecordingMode};

#[derive(Default)]
pub struct Findings {
    pub notes: Vec<Note>,
    /// Why files of a folder that may have been a rank's were not read.
    pub left_out: Vec<ReadError>,
    pub dropped: u64,
    /// Those of `dropped` that an earlier release lost in processes whose NVTX ranges nested too deeply for it.
    pub dropped_too_deep: u64,
    pub missing_processes: usize,
    /// The pids of those without an end record.
    pub cut_short: Vec<u32>,
    /// Those of `cut_short` that are still running.
    pub running: Vec<u32>,
    pub without_times: u64,
    /// Kernels whose launch was recorded, and that CUPTI has no record of.
    pub without_records: u64,
    /// GPU records without times in processes that faulted or stalled. They are not among `without_times`.
    pub interrupted: u64,
    /// Kernels without times for any of these reasons.
    pub untimed_kernels: u64,
    /// The pids of those with a stream that was stuck and then went on, each with how long it was stuck.
    pub resolved_hangs: Vec<(u32, u64)>,
    pub misplaced: u64,
    /// GPU records whose times contradict the order of their stream.
    pub impossible: u64,
    /// For each process whose GPU times were moved, its pid and how far its GPU's clock was ahead.
    pub clock_offsets: Vec<(u32, i64)>,
    /// Sampled launches that had only timings without a gate to go by.
    pub ungated: u64,
    /// Sample mode did not time them, and no other call's time can stand in.
    pub untimed_collectives: u64,
    /// In sample mode, the launches of kernels that ran repeatedly and have no timing.
    pub never_timed: u64,
    pub unlisted: f64,
    /// The slowdowns among those launches that are listed, and those that are not.
    pub slow_windows: usize,
    pub unlisted_slowdowns: u64,
    pub opened: bool,
    pub has_work: bool,
    /// Some work came from code that `torch.compile` made, and has no layer of its own.
    pub compiled: bool,
    /// Not even the launcher's record was read.
    pub empty: bool,
    pub disturbed_launches: u64,
    pub disturbed_calls: u64,
    pub has_counters: bool,
    /// The pids of those that were asked for counters and have none, and whether each ran anything on a GPU.
    pub without_counters: Vec<(u32, CounterKind, bool)>,
}

impl Health {
    pub(super) fn new(mode: Option<RecordingMode>, processes: usize, findings: Findings) -> Self {
        let counter_notes = [disturbed(&findings), no_counters(&findings)];
        let trouble_notes = [untimed(&findings), never_timed(&findings), resolved_hang(&findings.resolved_hangs)];
        let Findings { mut notes, dropped, missing_processes, cut_short, without_times, misplaced, .. } = findings;
        let has = |notes: &[Note], id: &str| notes.iter().any(|note| note.id == id);
        if (missing_processes > 0 || findings.empty) && !has(&notes, "damaged") && !has(&notes, "write-failed") {
            notes.push(Note::new(NoteId::Damaged, "the trace is truncated: whole processes are missing from its end"));
        }
        if !cut_short.is_empty() && !has(&notes, "write-failed") {
            let why = if findings.running == cut_short { "still running" } else { "killed, crashed or still running" };
            let message = format!("no end record from {}: {why}, so the last second may be missing", pids(&cut_short));
            notes.push(Note::new(NoteId::CutShort, message));
        }
        let complete = !["damaged", "cut-short", "write-failed", "recorder-failed"].iter().any(|id| has(&notes, id));
        let complete = complete && findings.left_out.is_empty();
        for error in &findings.left_out {
            notes.push(Note::new(NoteId::NotImported, format!("a file in the folder was skipped: {error}")));
        }
        notes.extend(clock_offset(&findings.clock_offsets));
        if findings.dropped_too_deep > 0 {
            let message = format!(
                "{} events are missing: the kerntap version that recorded this trace dropped NVTX ranges once 1024 \
                 were open on a thread\n\
                 try: recording it again",
                findings.dropped_too_deep
            );
            notes.push(Note::new(NoteId::Dropped, message));
        }
        if dropped > findings.dropped_too_deep {
            let message = format!(
                "{} events were dropped because they arrived faster than they could be written, and are missing \
                 from all totals\n\
                 try: -o with a path on a faster disk, or --api none",
                dropped - findings.dropped_too_deep
            );
            notes.push(Note::new(NoteId::Dropped, message));
        }
        let bad_times = [
            (
                without_times,
                "have zero or reversed timestamps (or were unfinished at the end), so they are counted but not timed",
            ),
            (
                misplaced,
                "have timestamps long before their launch or after the recording, so they are counted but not timed",
            ),
            (
                findings.impossible,
                "end long after later work on the same stream, which is impossible, so they are counted but not \
                 timed",
            ),
        ];
        let bad_times = bad_times.iter().filter(|(count, _)| *count > 0);
        let bad_times: Vec<_> = bad_times.map(|(count, what)| format!("{count} GPU records {what}")).collect();
        if !bad_times.is_empty() {
            notes.push(Note::new(NoteId::BadTimestamps, bad_times.join("; ")));
        }
        notes.extend(trouble_notes.into_iter().flatten());
        if findings.ungated > 0 {
            let message = format!(
                "{} launches were timed with the host's launch latency included, so each may read up to 15 µs too \
                 long. kerntap cannot exclude it for collectives, after a launch that waited for the GPU, under \
                 CUDA_LAUNCH_BLOCKING, or on a driver without stream waits",
                findings.ungated
            );
            notes.push(Note::new(NoteId::Ungated, message));
        }
        if findings.untimed_collectives > 0 {
            let message = format!(
                "{} collectives were not timed, to keep the sampling overhead low. They are missing from their \
                 kernels' total times, and their steps do not count as steady",
                findings.untimed_collectives
            );
            notes.push(Note::new(NoteId::UntimedCollectives, message));
        }
        if findings.unlisted > 0.0 {
            let mut message = format!(
                "{:.0} launches of this long recording were only counted: they are included in the kernels, layers \
                 and lines views, but not in steps, ranges and launches",
                findings.unlisted
            );
            if findings.slow_windows > 0 {
                let seen = findings.unlisted_slowdowns.saturating_add(findings.slow_windows as u64);
                message += &format!(
                    ". Slowdowns among them were recorded in full, with the surrounding steps ({} of {seen})\n\
                     try: --view steps, and then --view host --steps A:B for a slow step",
                    findings.slow_windows
                );
            }
            notes.push(Note::new(NoteId::Unlisted, message));
        }
        if findings.compiled {
            let message = "layers are coarse: where torch.compile merged several modules, their time is attributed to \
                the module that was compiled";
            notes.push(Note::new(NoteId::CoarseLayers, message));
        }
        notes.extend(counter_notes.into_iter().flatten());
        let explained = has(&notes, "cuda-init-failed")
            || has(&notes, "cupti-failed")
            || has(&notes, "no-gpu-work")
            || mode == Some(RecordingMode::Trace)
                && ["no-cupti", "cupti-taken", "cupti-denied", "cupti-yielded"].iter().any(|id| has(&notes, id));
        if processes > 0 && complete && !findings.has_work && !explained {
            notes.push(nothing_recorded(findings.opened));
        }
        let mut seen = foldhash::HashSet::default();
        notes.retain(|note| seen.insert((note.id.clone(), note.message.clone())));
        Self { mode, processes, complete, dropped, untimed: findings.untimed_kernels + findings.never_timed, notes }
    }
}

fn untimed(findings: &Findings) -> Option<Note> {
    let counted = |number: u64, one: &str, many: &str| {
        (number > 0).then(|| format!("{} {}", count(number), if number == 1 { one } else { many }))
    };
    let parts = [
        counted(findings.without_records, "kernel has no record from CUPTI", "kernels have no record from CUPTI"),
        counted(findings.interrupted, "GPU record has no times", "GPU records have no times"),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    let message = format!(
        "{}: counted, but not timed. CUPTI reports finished work in batches, and the last batch is incomplete after \
         a fault, a hang or a kill",
        parts.join(", and ")
    );
    (!parts.is_empty()).then(|| Note::new(NoteId::UntimedKernels, message))
}

fn never_timed(findings: &Findings) -> Option<Note> {
    let message = format!(
        "{} launches are of kernels that have no timing, because they had not finished when the run ended, or sample \
         mode could not time them. They are counted, but their time is missing from the GPU's busy time\n\
         try: --mode trace, if the program ended normally",
        count(findings.never_timed)
    );
    (findings.never_timed > 0).then(|| Note::new(NoteId::UntimedKernels, message))
}

fn resolved_hang(hangs: &[(u32, u64)]) -> Option<Note> {
    let longest = hangs.iter().map(|(_, stalled_ns)| *stalled_ns).max()?;
    let message = format!(
        "a stream of {} made no progress for at least {:.1} s, and then continued\n\
         try: a larger --stuck-after, if such waits are normal for this program",
        pids(&hangs.iter().map(|(pid, _)| *pid).collect::<Vec<_>>()),
        longest as f64 / 1e9,
    );
    Some(Note::new(NoteId::StuckResolved, message))
}

fn clock_offset(offsets: &[(u32, i64)]) -> Option<Note> {
    let worst = offsets.iter().map(|(_, offset)| *offset).max_by_key(|offset| offset.unsigned_abs())?;
    let message = format!(
        "the GPU's clock is {:.3} s {} the host's in {}: GPU times were moved to line up with the launches, and \
         durations are unchanged",
        worst.unsigned_abs() as f64 / 1e9,
        if worst > 0 { "ahead of" } else { "behind" },
        pids(&offsets.iter().map(|(pid, _)| *pid).collect::<Vec<_>>()),
    );
    Some(Note::new(NoteId::ClockOffset, message))
}

fn disturbed(findings: &Findings) -> Option<Note> {
    let counted = |count: u64, one: &str, many: &str| format!("{count} {}", if count == 1 { one } else { many });
    let message = format!(
        "{} delayed to measure counters: counted, but not timed. The same goes for the {}, steps and gaps in that \
         period",
        counted(findings.disturbed_launches, "launch was", "launches were"),
        counted(findings.disturbed_calls, "CUDA call", "CUDA calls"),
    );
    (findings.disturbed_launches > 0).then(|| Note::new(NoteId::Disturbed, message))
}

/// For the processes that were asked for counters and have none, unless the recorder has said why.
fn no_counters(findings: &Findings) -> Option<Note> {
    if findings.notes.iter().any(|note| note.id.starts_with("counters-") || note.is(NoteId::UnknownMetric)) {
        return None;
    }
    // Beside workers that have counters, a parent that ran nothing is not worth a note.
    let without = || findings.without_counters.iter().filter(|(.., has_work)| *has_work || !findings.has_counters);
    let why = match without().next()?.1 {
        CounterKind::Metrics | CounterKind::ExactStalls => {
            "no launch matched the filters during the recording, or only CUDA graphs ran, whose kernels cannot be \
             measured individually\n\
             try: removing --kernels, --layer and --device, or using --stalls or --utilization for graphs"
        }
        CounterKind::Stalls | CounterKind::Utilization => {
            "the kernels were too few and too short to be sampled\ntry: a longer run"
        }
    };
    let pids = pids(&without().map(|(pid, ..)| *pid).collect::<Vec<_>>());
    Some(Note::new(NoteId::CountersEmpty, format!("no counters were collected from {pids}: {why}")))
}

fn nothing_recorded(opened: bool) -> Note {
    if opened {
        let message = "the program initialized CUDA, but ran nothing on the GPU during the recording\n\
             try: moving its work to the GPU, or recording without --delay and --duration";
        Note::new(NoteId::NoGpuWork, message)
    } else {
        let message = "recording never started: the program ended before --delay, or never called cudaProfilerStart\n\
                       try: kerntap COMMAND, without --delay or --profile-from-start off";
        Note::new(NoteId::WindowNeverOpened, message)
    }
}

fn pids(pids: &[u32]) -> String {
    match pids {
        [pid] => format!("process {pid}"),
        _ if pids.len() > 8 => format!("{} processes", pids.len()),
        _ => format!("processes {}", pids.iter().map(u32::to_string).collect::<Vec<_>>().join(", ")),
    }
}
