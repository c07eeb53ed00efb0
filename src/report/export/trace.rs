//! The timeline in the Trace Event format, which Perfetto and Chrome's tracing view open.

use std::collections::HashMap;
use std::io::Write;

use serde_json::{Value, json};

use super::searches::Searches;
use super::{ExportError, Members, Selection};
use crate::journal::{AgentChange, Entry, Purpose, Reader, Record};
use crate::report::course::{Course, Lane};
use crate::report::text;
use crate::task::{Span, Timeline};

struct Trace<'a> {
    events: Members<'a>,
    course: Course,
    named_hosts: usize,
    /// Each lane's thread number, and the microsecond at which its last slice ended.
    lanes: HashMap<(usize, Lane), (usize, u64)>,
}

pub fn write(
    reader: &mut Reader,
    selection: &Selection,
    out: &mut dyn Write,
) -> Result<(), ExportError> {
    let chosen =
        (!selection.is_everything()).then(|| Searches::find(reader, selection)).transpose()?;
    out.write_all(b"{\"displayTimeUnit\": \"ms\", \"traceEvents\": [")?;
    let (events, course) = (Members::new(out), Course::default());
    let mut trace = Trace { events, course, named_hosts: 0, lanes: HashMap::new() };
    let mut written = Ok(());
    reader.records(|record, _| {
        let is_left_out = match (&record, &chosen) {
            (Record::Result(entry), Some(chosen)) => !chosen.holds(entry),
            _ => false,
        };
        if written.is_ok() && !is_left_out {
            written = trace.add(&record);
        }
    })?;
    written?;
    Ok(out.write_all(b"\n]}\n")?)
}

fn microseconds(seconds: f64) -> u64 {
    (seconds * 1e6).round() as u64
}

impl Trace<'_> {
    fn add(&mut self, record: &Record) -> Result<(), ExportError> {
        let Some(host) = self.course.see(record) else { return Ok(()) };
        if host == self.named_hosts {
            self.named_hosts += 1;
            let args = json!({"name": self.course.host_name(host)});
            self.events
                .add(&json!({"ph": "M", "name": "process_name", "pid": host + 1, "args": args}))?;
        }
        match record {
            Record::Result(entry) => self.add_result(host, entry),
            Record::Agent(event) => {
                let (name, why) = match &event.change {
                    AgentChange::Joined(_) => ("joined", None),
                    AgentChange::Left => ("left", None),
                    AgentChange::Lost(why) => ("lost", Some(why)),
                    AgentChange::Unable(why) => ("unable", Some(why)),
                    AgentChange::SlotsRetired { reason, .. } => ("slots retired", Some(reason)),
                };
                let at = microseconds(self.course.offset + event.at);
                self.events.add(&json!({
                    "ph": "i", "s": "p", "name": name, "pid": host + 1, "tid": 0, "ts": at,
                    "args": {"reason": why},
                }))
            }
            _ => Ok(()),
        }
    }

    fn add_result(&mut self, host: usize, entry: &Entry) -> Result<(), ExportError> {
        let timeline = &entry.timeline;
        let task = text::task(entry);
        let args = json!({"task": task, "outcome": entry.outcome, "objective": entry.objective});
        if let Some(span) = timeline.compile {
            let name = if timeline.cached { "compile (cached)" } else { "compile" };
            let place = self.place(host, Lane::Compiler(span.lane), span)?;
            self.slice(name, "compile", place, Some(&args))?;
        }
        let Some(span) = timeline.run else { return Ok(()) };
        let category = match entry.purpose {
            Purpose::Finalist => "finalist",
            Purpose::Calibration => "calibration",
            Purpose::Check => "check",
            Purpose::Attempt => "attempt",
            Purpose::Task | Purpose::Build => "task",
        };
        for lane in Lane::slots(span, &entry.other_slots) {
            let place = self.place(host, lane, span)?;
            self.slice(&text::shortened(&task, 200), category, place, Some(&args))?;
            self.add_parts(timeline, place)?;
        }
        Ok(())
    }

    /// Only the parts' lengths are known. They are laid out so that they end with the task.
    fn add_parts(&mut self, timeline: &Timeline, mut place: TraceSlice) -> Result<(), ExportError> {
        let start = place.start;
        place.start = place.end;
        let parts = [
            ("measure", timeline.measure),
            ("verify", timeline.verify),
            ("transfer", timeline.transfer),
        ];
        for (name, seconds) in parts {
            place.end = place.start;
            place.start = place.end.saturating_sub(microseconds(seconds)).max(start);
            if place.start < place.end {
                self.slice(name, name, place, None)?;
            }
        }
        Ok(())
    }

    fn place(&mut self, host: usize, lane: Lane, span: Span) -> Result<TraceSlice, ExportError> {
        let new_thread = self.lanes.len() + 1_000_000;
        let (thread, last_end) = self.lanes.entry((host, lane)).or_insert((new_thread, 0));
        let mut start = microseconds(self.course.offset + span.start);
        let end = microseconds(self.course.offset + span.start + span.seconds).max(start);
        // Rounding can make adjacent slices overlap, and viewers drop slices that overlap.
        if *last_end > start && *last_end - start < 100 {
            start = end.min(*last_end);
        }
        *last_end = end;
        let place = TraceSlice { process: host + 1, thread: *thread, start, end };
        if place.thread == new_thread {
            let order = match lane {
                Lane::Slot(number) => u64::from(number),
                Lane::Compiler(number) => u64::from(number) + 100_000,
            };
            let name = json!({"name": self.course.lane_name(host, lane)});
            for (kind, args) in
                [("thread_name", name), ("thread_sort_index", json!({"sort_index": order}))]
            {
                self.events.add(&json!({
                    "ph": "M", "name": kind, "pid": place.process, "tid": place.thread, "args": args,
                }))?;
            }
        }
        Ok(place)
    }

    fn slice(
        &mut self,
        name: &str,
        category: &str,
        place: TraceSlice,
        args: Option<&Value>,
    ) -> Result<(), ExportError> {
        self.events.add(&json!({
            "ph": "X", "name": name, "cat": category, "pid": place.process, "tid": place.thread,
            "ts": place.start, "dur": place.end - place.start, "args": args.unwrap_or(&json!({})),
        }))
    }
}

#[derive(Clone, Copy)]
struct TraceSlice {
    process: usize,
    thread: usize,
    start: u64,
    end: u64,
}
