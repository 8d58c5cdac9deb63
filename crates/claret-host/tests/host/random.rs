//! Random structured kernels with barriers and local memory, against a lockstep model of what they
//! mean, and against an OpenCL driver.

use claret_kernel::DType::I32;
use claret_kernel::{Buffer, Builder, Kernel, Value, Variable};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{output, values};

const GROUPS: i32 = 3;

/// A step that changes one variable of each work-item. Its number varies what it does.
#[derive(Clone, Debug)]
enum Step {
    Mix(i32),
    /// Adds another work-item's variable, by way of local memory.
    Exchange(i32),
    /// Reads the variable before some steps, and uses that after them.
    Hold(Vec<Step>),
    If(Source, i32, Vec<Step>, Vec<Step>),
    For(Source, i32, Vec<Step>),
    While(Source, i32, Vec<Step>),
}

/// What a condition or a trip count depends on.
#[derive(Clone, Copy, Debug)]
enum Source {
    Group,
    Item,
    Data,
}

fn steps(depth: u32, uniform: bool) -> BoxedStrategy<Vec<Step>> {
    let mut choices = vec![(1..99).prop_map(Step::Mix).boxed()];
    if uniform {
        choices.extend(vec![(0..99).prop_map(Step::Exchange).boxed(); 2]);
    }
    if depth > 0 {
        let [same, divergent] = [uniform, false].map(|uniform| steps(depth - 1, uniform));
        choices.push(same.clone().prop_map(Step::Hold).boxed());
        let sources = [Source::Group, Source::Group, Source::Item, Source::Data];
        for (source, body) in sources.into_iter().zip([&same, &same, &divergent, &divergent]) {
            let control = move |(kind, n, first, second)| match kind {
                0 => Step::If(source, n, first, second),
                1 => Step::For(source, n, first),
                _ => Step::While(source, n, first),
            };
            choices.push((0..3, 0..3, body.clone(), body.clone()).prop_map(control).boxed());
        }
    }
    prop::collection::vec(prop::strategy::Union::new(choices), 1..4).boxed()
}

fn cases() -> impl Strategy<Value = (i32, Vec<Step>)> {
    (prop::sample::select(vec![1, 3, 8, 20]), steps(3, true))
}

struct Writer<'k> {
    k: &'k Builder,
    size: i64,
    x: Variable<'k>,
    shared: Buffer<'k>,
}

impl<'k> Writer<'k> {
    /// 0, 1 or 2.
    fn count(&self, source: Source, n: i32) -> Value<'k> {
        let seed = match source {
            Source::Group => self.k.group_id(0),
            Source::Item => self.k.local_id(0),
            Source::Data => self.x.get() & 0xff,
        };
        (seed + i64::from(n)) % 3
    }

    fn write(&self, steps: &[Step]) {
        let Self { k, size, x, shared } = *self;
        for step in steps {
            match step {
                &Step::Mix(n) => x.set(x.get() * 31 + i64::from(n)),
                &Step::Exchange(n) => {
                    shared.at(k.local_id(0)).store(x.get());
                    k.barrier();
                    x.set(x.get() * 3 + shared.at((k.local_id(0) + i64::from(n)) % size).load());
                    k.barrier();
                }
                Step::Hold(body) => {
                    let held = x.get() * 5;
                    self.write(body);
                    x.set(x.get() ^ held);
                }
                Step::If(source, n, then, otherwise) => {
                    let condition = self.count(*source, *n).ne(0);
                    k.branch(condition, || self.write(then), || self.write(otherwise));
                }
                Step::For(source, n, body) => k.for_range(0, self.count(*source, *n), 1, |trip| {
                    self.write(body);
                    x.set(x.get() + trip);
                }),
                Step::While(source, n, body) => {
                    let count = self.count(*source, *n);
                    let trip = k.variable(k.int(0));
                    let body = || {
                        self.write(body);
                        x.set(x.get() + trip.get());
                        trip.set(trip.get() + 1);
                    };
                    k.while_loop(|| trip.get().lt(count), body);
                }
            }
        }
    }
}

fn kernel(size: i32, steps: &[Step]) -> Kernel {
    let k = &Builder::new("random", [size as u32, 1, 1]);
    let out = k.output(I32);
    let shared = k.local(I32, size as u32);
    let item = k.group_id(0) * i64::from(size) + k.local_id(0);
    let x = k.variable(item);
    Writer { k, size: size.into(), x, shared }.write(steps);
    out.at(item).store(x.get());
    k.finish()
}

/// Runs `steps` for the `active` work-items of a group, all in step.
fn model(steps: &[Step], group: i32, active: &[usize], x: &mut [i32]) {
    for step in steps {
        let old = x.to_vec();
        let those = |source, n, test: &dyn Fn(i32) -> bool| -> Vec<usize> {
            let seed = |i: usize| match source {
                Source::Group => group,
                Source::Item => i as i32,
                Source::Data => old[i] & 0xff,
            };
            active.iter().copied().filter(|&i| test((seed(i) + n) % 3)).collect()
        };
        match step {
            Step::Mix(n) => {
                for &i in active {
                    x[i] = old[i].wrapping_mul(31).wrapping_add(*n);
                }
            }
            Step::Exchange(n) => {
                for &i in active {
                    x[i] = old[i].wrapping_mul(3).wrapping_add(old[(i + *n as usize) % old.len()]);
                }
            }
            Step::Hold(body) => {
                model(body, group, active, x);
                for &i in active {
                    x[i] ^= old[i].wrapping_mul(5);
                }
            }
            Step::If(source, n, then, otherwise) => {
                model(then, group, &those(*source, *n, &|count| count != 0), x);
                model(otherwise, group, &those(*source, *n, &|count| count == 0), x);
            }
            Step::For(source, n, body) | Step::While(source, n, body) => {
                for trip in 0..2 {
                    let looping = those(*source, *n, &|count| trip < count);
                    model(body, group, &looping, x);
                    for i in looping {
                        x[i] = x[i].wrapping_add(trip);
                    }
                }
            }
        }
    }
}

fn on_host(size: i32, steps: &[Step]) -> Vec<i32> {
    output(&kernel(size, steps), GROUPS as u32, &[&vec![0; (GROUPS * size) as usize]], &[])
}

fn on_driver(context: &claret_opencl::Context, kernel: &Kernel) -> claret_opencl::Result<Vec<i32>> {
    let mut bytes = vec![0; 4 * GROUPS as usize * kernel.group_items() as usize];
    let queue = context.queue()?;
    let buffer = context.buffer(bytes.len())?;
    let mut launch = context.build(&[kernel], &|_, _| ())?[0].launch()?;
    launch.set_buffer(0, &buffer)?;
    // SAFETY: a generated kernel stays inside its buffers.
    unsafe { queue.launch(&launch, [GROUPS as _, 1, 1]) }?;
    queue.read(&buffer, 0, &mut bytes)?;
    Ok(values(&bytes))
}

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

fn expected(size: i32, steps: &[Step]) -> Vec<i32> {
    let mut expected = Vec::from_iter(0..GROUPS * size);
    for (group, x) in (0..).zip(expected.chunks_mut(size as usize)) {
        model(steps, group, &Vec::from_iter(0..x.len()), x);
    }
    expected
}

#[test]
fn random_kernels_match_the_model() {
    proptest!(seeded(300), |((size, steps) in cases())| {
        prop_assert_eq!(on_host(size, &steps), expected(size, &steps));
    });
}

#[test]
fn vectorized_random_kernels_match_the_model() {
    let ways = crate::gangs::ways();
    proptest!(seeded(100), |(size in prop::sample::select(vec![3, 16, 20, 48]), steps in steps(3, true))| {
        for way in &ways {
            let mut data = [vec![0; (4 * GROUPS * size) as usize]];
            way.run(&kernel(size, &steps), [GROUPS as u32, 1, 1], &mut data, &[]);
            prop_assert_eq!(values::<i32>(&data[0]), expected(size, &steps), "{}", way);
        }
    });
}

#[test]
fn random_kernels_match_a_driver() {
    let devices = claret_opencl::devices().unwrap_or_default();
    let Some(device) = devices.iter().find(|device| device.obstacle.is_none()) else {
        assert!(std::env::var_os("CI").is_none(), "CI needs an OpenCL driver");
        return eprintln!("skipped: there is no OpenCL driver");
    };
    let context = claret_opencl::Context::new(device, None).unwrap();
    // Few cases, since a driver can take seconds to compile nested barriers.
    proptest!(ProptestConfig { max_shrink_iters: 30, ..seeded(16) }, |((size, steps) in cases())| {
        let kernel = kernel(size, &steps);
        prop_assert_eq!(on_host(size, &steps), on_driver(&context, &kernel).unwrap(), "{}", kernel);
    });
}
