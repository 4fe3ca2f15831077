//! What only a long or a damaged stream of changes shows. The end-to-end tests cover the rest.

use kerntap_ledger::{Change, Ledger, Phase, Requester};
use kerntap_trace::{
    Allocator, LayerId, MemoryCategory, MemorySnapshot, Nanos, Record, SiteId, SnapshotReason, ThreadId,
};

const MILLISECOND: u64 = 1_000_000;

#[derive(Default)]
struct Program {
    ledger: Ledger,
    time: u64,
    total: u64,
    records: Vec<Record>,
}

impl Program {
    fn apply(&mut self, site: u32, change: Change) {
        self.time += MILLISECOND;
        let by = Requester { thread: ThreadId(1), site: SiteId(site), phase: Phase::Forward, ..Requester::default() };
        self.ledger.apply(change, &by, Nanos(self.time));
        if self.time.is_multiple_of(200 * MILLISECOND) {
            self.records.extend(self.ledger.take_records(Nanos(self.time), false));
        }
    }

    fn allocate(&mut self, site: u32, address: u64, bytes: u64) {
        self.total += bytes;
        self.apply(site, Change::TensorAllocated { device: 0, address, bytes, total: Some(self.total) });
    }

    fn free(&mut self, address: u64, bytes: u64) {
        self.total -= bytes;
        self.apply(0, Change::TensorFreed { device: 0, address, total: self.total });
    }

    fn finish(&mut self) {
        self.records.extend(self.ledger.take_records(Nanos(self.time), true));
    }

    fn peak(&self, of: Allocator) -> Option<&MemorySnapshot> {
        self.records.iter().rev().find_map(|record| match record {
            Record::MemorySnapshot(peak) if (peak.allocator, peak.reason) == (of, SnapshotReason::Peak) => Some(peak),
            _ => None,
        })
    }

    fn sizes_at_peak(&self) -> Vec<u64> {
        self.peak(Allocator::PyTorch).unwrap().blocks.iter().map(|blocks| blocks.bytes).collect()
    }

    fn failures(&self) -> Vec<u64> {
        let number =
            |record: &Record| if let Record::MemoryFailure(failure) = record { Some(failure.number) } else { None };
        self.records.iter().filter_map(number).collect()
    }
}

#[test]
fn a_lost_free_does_not_stay_in_the_balance() {
    let mut program = Program::default();
    program.allocate(1, 0x1000, 100);
    program.allocate(2, 0x2000, 20);
    program.total -= 20;
    program.ledger.events_were_lost();
    program.allocate(3, 0x3000, 300);
    program.finish();
    assert_eq!(program.sizes_at_peak(), [100, 300]);
}

#[test]
fn a_lost_allocation_counts_towards_the_peak_until_it_is_freed() {
    let mut program = Program::default();
    program.total += 50;
    program.ledger.events_were_lost();
    program.allocate(1, 0x1000, 100);
    program.finish();
    assert_eq!(program.peak(Allocator::PyTorch).unwrap().totals.tensor_bytes, 150);
    program.free(0x2000, 50);
    program.allocate(2, 0x3000, 60);
    program.finish();
    assert_eq!(program.peak(Allocator::PyTorch).unwrap().totals.tensor_bytes, 160);
    assert_eq!(program.sizes_at_peak(), [100, 60]);
}

#[test]
fn a_block_of_the_drivers_whose_free_was_lost_goes_when_its_place_is_reused() {
    let mut program = Program::default();
    program.apply(1, Change::DriverAllocated { device: 0, address: 0x1000, bytes: 0x200, context: 1 });
    program.apply(2, Change::DriverAllocated { device: 0, address: 0x1100, bytes: 0x300, context: 1 });
    program.finish();
    assert_eq!(program.peak(Allocator::Driver).unwrap().totals.driver_bytes, 0x300);
}

#[test]
fn an_expandable_segment_that_cannot_grow_is_one_failure_and_no_other_librarys_memory() {
    let mut program = Program::default();
    for handle in 1..=2 {
        program.apply(1, Change::HandleCreated { device: 0, handle, bytes: 20 });
        program.apply(0, Change::Mapped { address: 20 * handle, handle });
    }
    program.apply(0, Change::Reserved { device: 0, bytes: 40 });
    program.allocate(1, 20, 30);
    program.apply(2, Change::HandleCreated { device: 0, handle: 3, bytes: 20 });
    program.apply(2, Change::DriverFailed { device: 0, bytes: 20, free_bytes: Some(5) });
    program.apply(0, Change::HandleReleased { handle: 3 });
    program.apply(2, Change::TensorFailed { device: 0, bytes: 60, total: Some(30), free_bytes: Some(25) });
    program.finish();
    assert_eq!(program.failures(), [1]);
    assert_eq!(program.peak(Allocator::Driver), None);
}

#[test]
fn ten_times_the_run_adds_little_to_the_records() {
    let rows = |steps: u64| {
        let mut program = Program::default();
        for step in 0..steps {
            (1..=10).for_each(|site| program.allocate(site, 0x100 * u64::from(site), 8));
            program.allocate(11, 0x10000 + step, 1);
            program
                .apply(12, Change::TensorFailed { device: 0, bytes: 99, total: Some(program.total), free_bytes: None });
            (1..=10).for_each(|site| program.free(0x100 * site, 8));
        }
        program.finish();
        assert_eq!(program.failures().last(), Some(&steps));
        assert_eq!(program.sizes_at_peak().iter().sum::<u64>(), 80 + steps);
        let rows = program.records.iter().map(|record| match record {
            Record::MemoryLevels(levels) => levels.len(),
            Record::MemoryFloors(floors) => floors.len(),
            Record::MemorySnapshot(snapshot) => snapshot.blocks.len(),
            _ => 1,
        });
        rows.sum::<usize>()
    };
    let (short, long) = (rows(1_000), rows(10_000));
    assert!(long < 2 * short, "{short} rows, and then {long}");
}

#[test]
fn the_padding_of_blocks_is_not_counted_as_parameters_or_gradients() {
    const KIB: u64 = 1024;
    let layer = LayerId(1);
    let sizes = |gradient_blocks: &[u64]| {
        let mut program = Program::default();
        for (address, block, tensor) in [(1 << 30, 2048 * KIB, 2048 * KIB), (2 << 30, 3072 * KIB, 2304 * KIB)] {
            program.allocate(1, address, block);
            program.apply(0, Change::Parameter { address, layer, bytes: Some(tensor) });
        }
        for (address, block) in (3..).map(|index| index << 30).zip(gradient_blocks) {
            program.allocate(2, address, block * KIB);
            program.apply(0, Change::Gradient { address, layer });
        }
        program.finish();
        let blocks = &program.peak(Allocator::PyTorch).unwrap().blocks;
        [MemoryCategory::Parameters, MemoryCategory::Gradients, MemoryCategory::Other].map(|category| {
            blocks.iter().filter(|blocks| blocks.category == category).map(|blocks| blocks.bytes / KIB).sum::<u64>()
        })
    };
    assert_eq!(sizes(&[2304, 2816]), [4352, 4352, 768 + 768]);
    // These cannot be the gradients of exactly those parameters, so they keep the sizes of their blocks.
    assert_eq!(sizes(&[2816]), [4352, 2816, 768]);
    assert_eq!(sizes(&[2304, 8192]), [4352, 10_496, 768]);
}
