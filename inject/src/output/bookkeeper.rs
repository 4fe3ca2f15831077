//! Puts the memory events of all threads in order, and books them in the ledger.

use std::io::{self, Write};

use kerntap_ledger::Ledger;
use kerntap_trace::{Nanos, Writer};

use super::forward_log::ForwardLog;
use crate::os;
use crate::sink::{Event, MemoryEvent};

#[derive(Default)]
pub struct Bookkeeper {
    ledger: Ledger,
    forward_log: ForwardLog,
    /// The events that wait for an earlier one.
    waiting: Vec<MemoryEvent>,
    /// The number of the next event to book.
    expected: u32,
    /// The events before this number were made before the previous visit to the queues, so any that is missing is lost.
    overdue: u32,
    /// When the previous visit began. No event that comes now is older.
    previous_visit: Nanos,
    last_time: Nanos,
}

impl Bookkeeper {
    /// Sees each thread's events in their order. Returns true for one that it keeps.
    pub fn take(&mut self, event: &Event) -> bool {
        match *event {
            Event::Call(_, call, ..) => self.forward_log.add_launch(call.thread, call.origin),
            Event::Launch(launch) => self.forward_log.add_launch(launch.thread, launch.origin),
            Event::Memory(event) => {
                self.forward_log.add_allocation(event.thread, event.by);
                self.waiting.push(MemoryEvent { time: self.previous_visit.max(event.time), ..event });
                return true;
            }
            _ => {}
        }
        false
    }

    /// `visit` is when this visit to the queues began, and the number of the next event at that time.
    pub fn book(&mut self, visit: (Nanos, u32), is_checkpoint: bool) {
        let (first, overdue) = (self.expected, std::mem::replace(&mut self.overdue, visit.1));
        let distance = |serial: u32| serial.wrapping_sub(first).cast_signed();
        self.waiting.sort_by_key(|event| distance(event.serial));
        let mut booked = 0;
        for event in &self.waiting {
            if distance(event.serial) > distance(self.expected) {
                if distance(self.expected) >= distance(overdue) && !is_checkpoint {
                    break;
                }
                self.ledger.events_were_lost();
            }
            if distance(event.serial) >= distance(self.expected) {
                self.expected = event.serial.wrapping_add(1);
            }
            self.last_time = self.last_time.max(event.time);
            if let Some(change) = event.change.unpack() {
                self.ledger.apply(change, &self.forward_log.requester(event.thread, event.by), self.last_time);
            }
            booked += 1;
        }
        self.waiting.drain(..booked);
        self.previous_visit = visit.0;
    }

    pub fn write(&mut self, is_checkpoint: bool, writer: &mut Writer<impl Write>) -> io::Result<()> {
        self.ledger.take_records(os::now(), is_checkpoint).iter().try_for_each(|record| writer.record(record))
    }
}
