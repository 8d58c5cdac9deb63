//! A timeline of runs and their launches, in Chrome's trace event format.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde_json::{Value, json};

use crate::KernelProfile;
use crate::parallel::lock;

/// Later events are left out, so that a trace which is never ended does not fill the machine.
const MOST_EVENTS: usize = 1_000_000;

/// A timeline that [Perfetto](https://ui.perfetto.dev) opens, of at most a million events. Clones
/// are the same timeline, and threads can share it.
///
/// Its events have the categories and names that readers of ONNX Runtime's profiles look for.
///
/// ```
/// # use claret::{Bindings, Destination, Device, Model, Session, Tensor, Trace};
/// # let session = Session::new(&Model::open("examples/digits/digits.onnx")?, &Device::auto()?)?;
/// # let image = Tensor::new([1, 1, 32, 32], [0.0_f32; 32 * 32])?;
/// let trace = Trace::new();
/// let bindings = Bindings::new().input("image", &image).output("probabilities", Destination::Host);
/// session.run_with(bindings.trace(&trace))?;
/// assert!(trace.to_json().contains("model_run"));
/// # Ok::<(), claret::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Trace {
    origin: Instant,
    events: Arc<Mutex<Vec<Event>>>,
}

#[derive(Debug)]
struct Event {
    subject: Subject,
    thread: u64,
    /// Since the trace began.
    start: Duration,
    duration: Duration,
}

#[derive(Debug)]
enum Subject {
    Span(String),
    Launch(KernelProfile),
}

impl Default for Trace {
    fn default() -> Self {
        Self { origin: Instant::now(), events: Arc::default() }
    }
}

impl Trace {
    /// An empty timeline that starts now.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds some work of this thread, such as loading a model, that began at `start` and ends now.
    pub fn add_span(&self, name: impl Into<String>, start: Instant) {
        self.add(Subject::Span(name.into()), start, start.elapsed());
    }

    /// Adds `launches`, one straight after another from `start`.
    pub fn add_launches(&self, launches: impl IntoIterator<Item = KernelProfile>, start: Instant) {
        let mut clock = start;
        for launch in launches {
            let time = launch.time;
            self.add(Subject::Launch(launch), clock, time);
            clock += time;
        }
    }

    /// Adds a run that began at `start` and ends now. Its `launches` are put at its end, since any
    /// compiling came first.
    pub(crate) fn add_run(&self, launches: Vec<KernelProfile>, start: Instant) {
        let busy: Duration = launches.iter().map(|launch| launch.time).sum();
        let duration = start.elapsed().max(busy);
        self.add_launches(launches, start + (duration - busy));
        self.add(Subject::Span("model_run".into()), start, duration);
    }

    fn add(&self, subject: Subject, start: Instant, duration: Duration) {
        let mut events = lock(&self.events);
        if events.len() < MOST_EVENTS {
            let start = start.saturating_duration_since(self.origin);
            events.push(Event { subject, thread: thread_number(), start, duration });
        }
    }

    /// The events so far, as a JSON array with one to a line. Times are in microseconds.
    pub fn to_json(&self) -> String {
        format!("[\n{}\n]\n", lock(&self.events).iter().map(Event::to_json).format(",\n"))
    }
}

impl Event {
    fn to_json(&self) -> Value {
        let (category, name, details) = match &self.subject {
            Subject::Span(name) => ("Session", name.clone(), json!({})),
            Subject::Launch(launch) => {
                ("Node", format!("{}_kernel_time", launch.label), details(launch))
            }
        };
        json!({
            "cat": category,
            "name": name,
            "ph": "X",
            "pid": std::process::id(),
            "tid": self.thread,
            "ts": microseconds(self.start),
            "dur": microseconds(self.duration),
            "args": details,
        })
    }
}

fn details(launch: &KernelProfile) -> Value {
    json!({
        "op_name": launch.operators().unique().join("+"),
        "label": launch.label,
        "config": launch.config,
        "nodes": launch.nodes,
        "grid": launch.grid,
        "group_size": launch.group_size,
        "flops": launch.flops,
        "bytes": launch.bytes,
    })
}

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

/// A small number that no other thread has.
fn thread_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    thread_local!(static OWN: u64 = NEXT.fetch_add(1, Ordering::Relaxed));
    OWN.with(|own| *own)
}
