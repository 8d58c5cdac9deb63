//! Runs a graph everywhere it can run, with its outputs poisoned first.

use std::sync::LazyLock;

use claret::{DType, Device, Pass, Precision, Profile, Session, SessionOptions, Target, Tensor};
use claret_graph::{Array, Graph};
use claret_kernel::{Index, Scalar, Var, fingerprint};
use itertools::Itertools;

use crate::closeness::assert_close;
use crate::nd::Nd;

/// Set in the process that runs the tests again under Oclgrind.
pub const UNDER_OCLGRIND: &str = "CLARET_TEST_UNDER_OCLGRIND";

/// Set to leave out the emulated GPUs, on a machine that has a real one.
const ONLY_DRIVERS: &str = "CLARET_TEST_ONLY_DRIVERS";

/// Profiles, with commas between, to emulate in place of the usual venues.
const PROFILES: &str = "CLARET_TEST_PROFILES";

/// `full`, or `brief` under Oclgrind, which interprets each instruction.
pub fn sized<T>(full: T, brief: T) -> T {
    if std::env::var_os(UNDER_OCLGRIND).is_some() { brief } else { full }
}

/// A device, and what to compile for on it.
pub struct Venue {
    pub name: String,
    pub device: Device,
    pub target: Target,
    pub precision: Precision,
}

/// Says that a test cannot run for want of `what`, which in CI is a failure.
pub fn skip(what: &str) {
    assert!(std::env::var_os("CI").is_none(), "CI must have {what}");
    eprintln!("skipped: there is no {what}");
}

pub static VENUES: LazyLock<Vec<Venue>> = LazyLock::new(|| {
    let venue = |device: &Device, target: Target, precision| {
        let name = format!("{} at {precision} on {}", target.name, device.name());
        Venue { name, device: device.clone(), target, precision }
    };
    if std::env::var_os(UNDER_OCLGRIND).is_some() {
        let device = Device::select("Oclgrind").unwrap();
        let targets = [Target::plain_gpu(), Target::cpu(8).with(|it| it.local_memory = 128 << 10)];
        return targets.map(|target| venue(&device, target, Precision::F32)).into();
    }
    let host = Device::host().unwrap();
    let mut venues = vec![
        venue(&host, host.target().clone(), Precision::F32),
        venue(&host, Target::plain_gpu(), Precision::F32),
        venue(&host, Target::plain_gpu(), Precision::F16),
    ];
    if let Ok(names) = std::env::var(PROFILES) {
        venues.truncate(1);
        let targets = names.split(',').map(|name| Profile::find(name).unwrap().target());
        let pairs = targets.cartesian_product([Precision::F32, Precision::F16]);
        venues.extend(pairs.map(|(target, precision)| venue(&host, target, precision)));
        return venues;
    }
    let precisions = [Precision::F32, Precision::Tf32, Precision::F16];
    venues.extend(precisions.map(|it| venue(&host, Target::tensor_core_gpu(), it)));
    let narrower = Device::narrower_hosts().unwrap();
    venues.extend(narrower.iter().map(|it| venue(it, it.target().clone(), Precision::F32)));
    if std::env::var_os(ONLY_DRIVERS).is_some() {
        venues.truncate(1);
    }
    let emulated = venues.len();
    for device in (0..).map_while(|number| Device::select(&format!("opencl:{number}")).ok()) {
        let has_float_unit = device.target().matrix_units.iter().any(|it| it.sum_type.is_float());
        let distinct = if has_float_unit { 3 } else { 1 };
        venues.extend(
            precisions[..distinct].iter().map(|&it| venue(&device, device.target().clone(), it)),
        );
    }
    if venues.len() == emulated {
        skip("OpenCL device");
    }
    venues
});

impl Venue {
    /// A session whose kernels use config number `config`, counting round.
    pub fn session(&self, graph: &Graph, config: usize) -> Session {
        self.session_with(SessionOptions::new().config(config), graph)
    }

    /// Whether a kernel of `graph` uses one of the target's matrix units, in its first config.
    pub fn uses_a_unit(&self, graph: &Graph, dims: &[i64]) -> bool {
        let program = claret_schedule::Program::new(graph.clone(), &self.target, self.precision);
        let steps = program.unwrap().plan(dims).unwrap().steps;
        steps.iter().any(|step| !step.kernel.matrix_units().is_empty())
    }

    fn session_with(&self, options: SessionOptions, graph: &Graph) -> Session {
        let options = options.target(self.target.clone()).precision(self.precision).poison(true);
        let session = build(&options, graph.clone(), &self.device);
        session.unwrap_or_else(|error| panic!("{}: {error}", self.name))
    }
}

#[allow(unsafe_code)]
pub fn build(options: &SessionOptions, graph: Graph, device: &Device) -> claret::Result<Session> {
    // SAFETY: the tests' graphs load only what is in range, which the pass under Oclgrind checks.
    unsafe { options.build_graph(graph, device) }
}

pub fn run(session: &Session, inputs: &[Nd]) -> claret::Result<Vec<Nd>> {
    let ports = session.inputs();
    let tensors = ports.iter().zip(inputs).map(|(port, input)| {
        Tensor::from_f64(port.dtype.unwrap(), input.shape.clone(), input.data.iter().copied())
            .unwrap()
    });
    let tensors: Vec<_> = tensors.collect();
    let outputs =
        session.run(ports.iter().map(|port| port.name.as_str()).zip(&tensors))?.into_vec();
    Ok(outputs
        .iter()
        .map(|it| Nd { shape: it.shape().to_vec(), data: it.to_f64().unwrap() })
        .collect())
}

/// Inputs, and the outputs that they must give.
pub type Example = (Vec<Nd>, Vec<Nd>);

/// Checks the default configs everywhere, and on the CPU device with some passes off.
pub fn check(graph: &Graph, examples: &[Example]) {
    VENUES.iter().for_each(|venue| check_at(venue, 0, graph, examples));
    check_without_some_passes(graph, examples);
}

/// Each graph takes its own subset, so that the tests between them try many.
fn check_without_some_passes(graph: &Graph, examples: &[Example]) {
    if VENUES[0].device.id() == "host" {
        let subsets = Pass::ALL.iter().copied().powerset().skip(1).collect_vec();
        let number = fingerprint(&graph.to_string()) % subsets.len() as u128;
        check_without(&VENUES[0], &subsets[number as usize], graph, examples);
    }
}

pub fn check_without(venue: &Venue, disabled: &[Pass], graph: &Graph, examples: &[Example]) {
    let options =
        disabled.iter().copied().fold(SessionOptions::new(), SessionOptions::without_pass);
    check_session(
        venue,
        &venue.session_with(options, graph),
        &format!("without {disabled:?}"),
        examples,
    );
}

/// Checks `count` other configs too, spread over the list. Drivers that are slow to build get few.
pub fn check_configs(graph: &Graph, examples: &[Example], count: usize) {
    for venue in VENUES.iter() {
        let count = if venue.device.id() == "host" { count } else { 1 };
        (0..=count).for_each(|number| check_at(venue, number * 37, graph, examples));
    }
    check_without_some_passes(graph, examples);
}

pub fn check_at(venue: &Venue, config: usize, graph: &Graph, examples: &[Example]) {
    check_session(venue, &venue.session(graph, config), &format!("config {config}"), examples);
}

fn check_session(venue: &Venue, session: &Session, settings: &str, examples: &[Example]) {
    let tolerance = match venue.precision {
        Precision::F32 => 1e-5,
        Precision::Tf32 | Precision::F16 => 5e-3,
        Precision::Bf16 => 2e-2,
    };
    for (inputs, expected) in examples {
        let shapes: Vec<_> = inputs.iter().map(|input| &input.shape).collect();
        let context = format!("{}, {settings}, inputs {shapes:?}", venue.name);
        let outputs = run(session, inputs).unwrap_or_else(|error| panic!("{context}: {error}"));
        assert_eq!(outputs.len(), expected.len());
        for (got, expected) in outputs.iter().zip(expected) {
            assert_close(got, expected, tolerance, &context);
        }
    }
}

/// The launches that `graph` takes on the CPU device.
pub fn launches(graph: &Graph, inputs: &[Nd]) -> usize {
    let session = VENUES[0].session(graph, 0);
    run(&session, inputs).unwrap();
    session.stats().launches
}

/// A shape in which -1, -2 ... stand for the symbolic dimensions 0, 1 ...
pub fn shape(extents: &[i64]) -> Vec<Index> {
    let extent = |&it: &i64| if it < 0 { Var::dim((-it - 1) as usize).into() } else { it.into() };
    extents.iter().map(extent).collect()
}

pub fn input(graph: &mut Graph, extents: &[i64]) -> claret_graph::Tensor {
    graph.input(DType::F32, shape(extents))
}

pub fn constant(graph: &mut Graph, value: &Nd) -> claret_graph::Tensor {
    let scalars = value.data.iter().map(|&x| Scalar::float(DType::F32, x));
    graph.constant(Array::from_scalars(DType::F32, value.shape.clone(), scalars))
}

pub fn relu(graph: &mut Graph, x: claret_graph::Tensor) -> claret_graph::Tensor {
    let zero = constant(graph, &Nd::from_fn(&[], |_| 0.0));
    claret_graph::ops::binary(graph, claret_kernel::BinaryOp::Max, x, zero).unwrap()
}

/// The numbers of the configs in which a graph of one kernel uses warp-group matrix instructions.
pub fn wide_configs(venue: &Venue, graph: &Graph, dims: &[i64]) -> Vec<usize> {
    let program = claret_schedule::Program::new(graph.clone(), &venue.target, venue.precision);
    let configs = program.unwrap().plan(dims).unwrap().steps.remove(0).choice.alternatives.clone();
    let wide: Vec<_> =
        configs.iter().positions(|it| format!("{it:?}").contains("WarpGroup")).collect();
    assert!(!wide.is_empty());
    wide
}
