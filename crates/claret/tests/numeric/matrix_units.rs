//! Matrix units that only the emulator runs here: Intel's, AMD's and Arm's, and two that no device
//! has. Each is one record, and no template knows of it.

use claret::{DType, Precision, Profile, Target};
use claret_graph::Graph;
use claret_kernel::Bit::{Column, Row};
use claret_kernel::{Fragment, MatrixUnit, UnitRecord};
use claret_schedule::Program;

use crate::harness::{Example, VENUES, Venue, check_at, input};
use crate::nd::Nd;
use crate::{attention, contract, quantized, weights};

/// 8 × 16 × 16 on halves. A lane holds a column of the sums, so they cannot be a left operand.
static COLUMNS: UnitRecord = UnitRecord {
    name: "columns",
    a_type: DType::F16,
    b_type: DType::F16,
    encoding: None,
    sum_type: DType::F32,
    ignored_bits: 0,
    a: Fragment::new(&[Column(1), Column(2), Column(3), Row(0)], &[Column(0), Row(1), Row(2)]),
    b: Fragment::new(
        &[Row(0), Row(1), Row(2), Row(3)],
        &[Column(0), Column(1), Column(2), Column(3)],
    ),
    c: Fragment::new(&[Column(0), Column(1), Column(2), Column(3)], &[Row(0), Row(1), Row(2)]),
    rate: 4000,
    warp_group_rate: None,
};

/// 8 × 8 × 4 on tf32, with no two elements of a lane side by side.
static SCATTERED: UnitRecord = UnitRecord {
    name: "scattered",
    a_type: DType::F32,
    b_type: DType::F32,
    encoding: None,
    sum_type: DType::F32,
    ignored_bits: 13,
    a: Fragment::new(&[Row(0), Column(0), Row(1), Row(2)], &[Column(1)]),
    b: Fragment::new(&[Row(2), Row(0), Column(0), Row(1)], &[Column(1)]),
    c: Fragment::new(&[Row(0), Column(0), Row(1), Row(2)], &[Column(2), Column(1)]),
    rate: 4000,
    warp_group_rate: None,
};

fn venue(record: &'static UnitRecord, precision: Precision) -> Venue {
    let mut target = Target::plain_gpu();
    target.matrix_units = vec![MatrixUnit(record)];
    target.shuffle_width = Some(16);
    Venue { name: record.name.into(), device: VENUES[0].device.clone(), target, precision }
}

/// Checks a graph of one kernel in several configs, and says whether any used the venue's unit.
fn uses_unit(venue: &Venue, graph: &Graph, dims: &[i64], example: Example) -> bool {
    let configs = [0, 1, 5, 11].into_iter();
    let used = configs.map(|config| {
        check_at(venue, config, graph, std::slice::from_ref(&example));
        let mut settings = claret_schedule::Settings::from(venue.precision);
        settings.choose = std::sync::Arc::new(move |_, all| config % all.len());
        let plan =
            Program::new(graph.clone(), &venue.target, settings).unwrap().plan(dims).unwrap();
        plan.steps[0].kernel.matrix_units() == venue.target.matrix_units
    });
    used.fold(false, |any, used| any | used)
}

fn venues() -> [Venue; 3] {
    [
        venue(&COLUMNS, Precision::F16),
        venue(&SCATTERED, Precision::Tf32),
        venue(&SCATTERED, Precision::F32),
    ]
}

/// For each vendor's unit with these operands, a GPU that has only that.
fn vendors(operands: DType) -> impl Iterator<Item = (MatrixUnit, Venue)> {
    let targets: Vec<_> = Profile::built_in().iter().map(Profile::target).collect();
    let venue = move |unit: MatrixUnit| {
        let owner = targets.iter().find(|it| it.matrix_units.contains(&unit));
        let target = owner.cloned().unwrap_or_else(Target::plain_gpu);
        let target = target.with(|it| it.matrix_units = vec![unit]);
        let device = VENUES[0].device.clone();
        (unit, Venue { name: unit.name.into(), device, target, precision: Precision::F16 })
    };
    MatrixUnit::IN_OPENCL_C.iter().copied().filter(move |unit| unit.a_type == operands).map(venue)
}

#[test]
fn products_run_on_each_vendors_units() {
    let weights = Nd::random(&[328, 132], 1);
    let bias = Nd::random(&[132], 2);
    for (_, venue) in vendors(DType::F16) {
        let example = contract::dense_example(150, &weights, &bias);
        let used = uses_unit(&venue, &contract::dense(&weights, &bias), &[150], example);
        assert!(used, "{}", venue.name);
    }
    for (_, venue) in vendors(DType::U8) {
        quantized::check_unit(&venue);
    }
}

#[test]
fn convolutions_run_on_each_vendors_units() {
    let layer = contract::Conv::new([32, 48], 3);
    let mut graph = Graph::new();
    let x = input(&mut graph, &[2, 32, 9, 11]);
    let y = layer.add(&mut graph, x);
    graph.output(y);
    let image = Nd::random(&[2, 32, 9, 11], 1);
    let example = [(vec![image.clone()], vec![layer.apply(&image)])];
    for (unit, venue) in vendors(DType::F16) {
        check_at(&venue, 0, &graph, &example);
        assert!(venue.uses_a_unit(&graph, &[]), "{unit}");
    }
}

#[test]
fn attention_runs_on_each_vendors_units() {
    for (unit, venue) in vendors(DType::F16) {
        let graph = attention::graph(24, 32, false);
        check_at(&venue, 0, &graph, &[attention::example([37, 67, 24, 32], &[3], false)]);
        let is_dot_product = unit == MatrixUnit::AMD_DOT_F16;
        assert_eq!(venue.uses_a_unit(&graph, &[1, 37, 67]), !is_dot_product, "{unit}");
    }
}

#[test]
fn heads_that_crowd_the_registers() {
    let cases = [
        (MatrixUnit::XMX8_F16, 72, true),
        (MatrixUnit::WMMA11_F16, 192, true),
        (MatrixUnit::XMX16_F16, 192, false),
    ];
    for (unit, head, is_on_unit) in cases {
        let (_, venue) = vendors(DType::F16).find(|(own, _)| *own == unit).unwrap();
        let graph = attention::graph(head, head, false);
        let sizes = [19, 37, head as usize, head as usize];
        check_at(&venue, 0, &graph, &[attention::example(sizes, &[3], false)]);
        assert_eq!(venue.uses_a_unit(&graph, &[1, 19, 37]), is_on_unit, "{unit}");
    }
}

#[test]
fn decoding_runs_on_the_units_that_read_each_weight_once() {
    for (unit, venue) in vendors(DType::F16) {
        assert_eq!(weights::check_decoding(&venue), !unit.repeats_a(), "{unit}");
    }
}

#[test]
fn products_run_on_made_up_units() {
    let weights = Nd::random(&[328, 132], 1);
    let bias = Nd::random(&[132], 2);
    for venue in venues() {
        let example = contract::dense_example(150, &weights, &bias);
        assert!(
            uses_unit(&venue, &contract::dense(&weights, &bias), &[150], example),
            "{}",
            venue.name
        );
    }
}

#[test]
fn attention_runs_on_those_whose_layouts_allow_it() {
    for venue in venues() {
        let example = attention::example([37, 67, 24, 40], &[3], false);
        let used = uses_unit(&venue, &attention::graph(24, 40, false), &[1, 37, 67], example);
        assert_eq!(used, venue.name == "scattered");
    }
}
