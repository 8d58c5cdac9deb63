//! What small GPUs get by default: operands in images, no local memory, and modest work-groups.

use claret::{DType, DeviceClass, Precision, Profile, Target};
use claret_graph::{Graph, ops};
use claret_kernel::ir::Space;
use claret_schedule::{Plan, Program, Slot};
use itertools::{Itertools, iproduct};

use crate::contract::{self, Conv};
use crate::harness::{Example, VENUES, Venue, check_at, constant, input, relu, run};
use crate::nd::Nd;

/// Three layers. The second's output is of a width that whole pixels cannot store.
fn weights() -> [Nd; 3] {
    [[12, 40], [40, 7], [7, 16]].map(|shape| Nd::random(&shape, 1))
}

fn layers() -> Graph {
    let mut graph = Graph::new();
    let mut x = input(&mut graph, &[-1, 12]);
    for w in weights() {
        let w = constant(&mut graph, &w);
        let product = ops::matmul(&mut graph, x, w).unwrap();
        x = relu(&mut graph, product);
    }
    graph.output(x);
    graph
}

fn example(rows: usize) -> Example {
    let x = Nd::random(&[rows, 12], 2);
    let y = weights().iter().fold(x.clone(), |x, w| x.matmul(w).map(|it| it.max(0.0)));
    (vec![x], vec![y])
}

/// A phone's GPU whose images are so small that modest tensors span rows, or do not fit.
fn phone() -> Target {
    Profile::find("adreno-650").unwrap().target().with(|it| it.max_image_size = [16, 20])
}

fn plan(target: &Target, precision: Precision, rows: i64) -> Plan {
    Program::new(layers(), target, precision).unwrap().plan(&[rows]).unwrap()
}

#[test]
fn operands_are_in_images_where_they_can_be() {
    let images = |plan: &Plan| {
        let buffers = plan.steps.iter().map(|step| step.kernel.buffers.iter());
        buffers
            .map(|it| it.filter(|it| matches!(it.space, Space::Image { .. })).count())
            .collect_vec()
    };
    for (precision, dtype) in [(Precision::F32, DType::F32), (Precision::F16, DType::F16)] {
        let plan = plan(&phone(), precision, 9);
        assert_eq!(images(&plan), [2, 2, 1]);
        let (slot, image) = plan.sizing.images.iter().exactly_one().unwrap();
        assert!(matches!(*slot, Slot::Image(own, _) if own == dtype));
        assert_eq!([image.width, image.height], [16, 6]);
    }
    assert_eq!(images(&plan(&phone(), Precision::F32, 33)), [1, 1, 1]);
    assert_eq!(
        images(&plan(&phone().with(|it| it.max_image_size = [4, 16]), Precision::F32, 9)),
        [0, 0, 1]
    );
}

#[test]
fn images_give_the_right_values_as_they_grow_and_give_way_to_buffers() {
    let devices = VENUES.iter().map(|venue| &venue.device).unique_by(|device| device.id());
    for (device, precision) in iproduct!(devices, [Precision::F32, Precision::F16]) {
        let name = format!("a phone at {precision} on {device}");
        let venue = Venue { name, device: device.clone(), target: phone(), precision };
        check_at(&venue, 0, &layers(), &[3, 9, 32, 33, 9].map(example));
    }
}

fn emulated(profile: &str, precision: Precision) -> Venue {
    let target = Profile::find(profile).unwrap().target();
    let name = format!("{profile} at {precision}");
    Venue { name, device: VENUES[0].device.clone(), target, precision }
}

/// Plain multiply-adds, pairs of halves, and a matrix unit.
fn phones() -> [Venue; 3] {
    [
        emulated("adreno-650", Precision::F32),
        emulated("mali-g610", Precision::F16),
        emulated("mali-g720", Precision::F16),
    ]
}

#[test]
fn convolutions_take_no_local_memory() {
    let layers = [Conv { stride: 2, ..Conv::new([3, 32], 3) }, Conv::new([32, 22], 3)];
    let mut graph = Graph::new();
    let x = input(&mut graph, &[-1, 3, 13, 11]);
    let y = layers.iter().fold(x, |x, layer| layer.add(&mut graph, x));
    graph.output(y);
    let x = Nd::random(&[2, 3, 13, 11], 1);
    let example = (vec![x.clone()], vec![layers.iter().fold(x, |x, layer| layer.apply(&x))]);
    for venue in phones() {
        let program = Program::new(graph.clone(), &venue.target, venue.precision).unwrap();
        for step in program.plan(&[2]).unwrap().steps {
            let mut spaces = step.kernel.buffers.iter().map(|it| it.space);
            assert!(!spaces.any(|it| matches!(it, Space::Local { .. })), "{}", venue.name);
        }
        for config in [0, 7, 30] {
            check_at(&venue, config, &graph, std::slice::from_ref(&example));
        }
    }
}

#[test]
fn sums_of_halves_that_overflow_are_made_again() {
    let venue = emulated("mali-g610", Precision::F16);
    let weights = Nd::from_fn(&[64, 16], |at| if at[0] < 32 { 300.0 } else { -299.0 });
    let graph = contract::dense(&weights, &Nd::from_fn(&[16], |_| 0.0));
    let program = Program::new(graph.clone(), &venue.target, venue.precision).unwrap();
    let config = program.plan(&[40]).unwrap().steps[0].choice.config;
    assert!(format!("{config:?}").contains("Pairs"), "{config:?}");
    // In the last row each product is over the largest half, though the whole sum is not.
    let x = Nd::from_fn(&[40, 64], |at| if at[0] == 39 { 400.0 } else { 0.0 });
    let got = run(&venue.session(&graph, 0), std::slice::from_ref(&x)).unwrap();
    assert_eq!(got[0].data, x.matmul(&weights).data);
}

#[test]
fn sums_of_halves_that_underflow_are_made_again() {
    let venue = emulated("mali-g610", Precision::F16);
    // Each product is far below the least half.
    let small = 0.5_f64.powi(14);
    let weights = Nd::from_fn(&[64, 16], |_| small);
    let graph = contract::dense(&weights, &Nd::from_fn(&[16], |_| 0.0));
    let x = Nd::from_fn(&[40, 64], |_| small);
    let got = run(&venue.session(&graph, 0), std::slice::from_ref(&x)).unwrap();
    assert_eq!(got[0].data, x.matmul(&weights).data);
}

#[test]
fn long_launches_are_cut_and_give_the_same_bits() {
    let whole = Venue { target: phone(), ..emulated("adreno-650", Precision::F32) };
    for device in VENUES.iter().map(|venue| &venue.device).unique_by(|device| device.id()) {
        let [whole, cut] = [None, Some(20_000)].map(|flops| {
            let target = whole.target.clone().with(|it| it.launch_flops = flops);
            let venue = Venue { name: whole.name.clone(), device: device.clone(), target, ..whole };
            venue.session(&layers(), 0)
        });
        // The last pieces of the shorter run are empty.
        for rows in [256, 129] {
            let inputs = example(rows).0;
            assert_eq!(run(&cut, &inputs).unwrap()[0].data, run(&whole, &inputs).unwrap()[0].data);
            assert!(cut.stats().launches > 2 * whole.stats().launches);
        }
    }
}

#[test]
fn work_groups_suit_the_class_of_device() {
    let largest = |class| {
        let mut graph = Graph::new();
        let [a, b] = [(); 2].map(|()| input(&mut graph, &[16, 128, 128]));
        let product = ops::matmul(&mut graph, a, b).unwrap();
        graph.output(product);
        let program =
            Program::new(graph, &Target::plain_gpu().with(|it| it.class = class), Precision::F32);
        let kernel = program.unwrap().plan(&[]).unwrap().steps[0].kernel.clone();
        (kernel.group_items(), kernel.variables.len())
    };
    let is_modest = |(items, sums)| items <= 128 && sums <= 16;
    assert!(is_modest(largest(DeviceClass::Mobile)) && !is_modest(largest(DeviceClass::Discrete)));
    assert!(largest(DeviceClass::Integrated).1 <= 32);
}
