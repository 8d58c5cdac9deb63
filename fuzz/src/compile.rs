//! Takes a model as far as its kernels, as `claret check` and `claret inspect` do.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use claret::{Device, Dim, Model, Port, Profile, SessionOptions, Stage, Tensor, Tuning};
use fastrand::Rng;

/// Larger inputs are left out, so that the model is imported and fused but not planned.
const MAX_ELEMENTS: usize = 1 << 14;
/// The turns that a model's loops get in all.
const MAX_TURNS: usize = 4;

static PROFILES: LazyLock<[Profile; 4]> = LazyLock::new(|| {
    ["nvidia-h100", "mali-g610", "intel-igpu-46d1", "opencl-1.0"]
        .map(|name| Profile::find(name).expect("it is built in"))
});
static HOST: LazyLock<Device> = LazyLock::new(|| Device::host().expect("there is a CPU"));

fn input(rng: &mut Rng, port: &Port, open: usize) -> Option<Tensor> {
    let extent = |dim: &Dim| if let Dim::Fixed(extent) = *dim { extent } else { open };
    let shape: Vec<_> =
        port.shape.as_ref().map_or(vec![open], |it| it.iter().map(extent).collect());
    let count = shape.iter().try_fold(1, |count: usize, &extent| count.checked_mul(extent))?;
    let values = (0..count).map(|_| f64::from(rng.i8(0..=3)));
    (count <= MAX_ELEMENTS).then(|| Tensor::from_f64(port.dtype?, shape, values).ok())?
}

/// Compiles the model in `data`, for a target and inputs that follow from its length. An error is
/// as good as a result, as long as it can be shown.
pub fn compile(data: &[u8]) -> Result<(), String> {
    let model = Model::from_bytes(data.to_vec()).map_err(|error| error.to_string())?;
    let mut rng = Rng::with_seed(data.len() as u64);
    let open = rng.choice([0, 1, 2, 3, 3, 8]).unwrap_or(1);
    let inputs = model.inputs().iter();
    let inputs = inputs.filter_map(|port| Some((&port.name, input(&mut rng, port, open)?)));
    let inputs: Vec<_> = inputs.collect();
    let inputs = inputs.iter().map(|(name, tensor)| (name, tensor));

    let turns = AtomicUsize::new(0);
    let options = SessionOptions::new().tuning(Tuning::default());
    let options = options.interrupt(move || turns.fetch_add(1, Ordering::Relaxed) >= MAX_TURNS);
    let result = match PROFILES.get(rng.usize(..=PROFILES.len())) {
        Some(profile) => options.validate(&model, profile, inputs).map(|it| drop(it.files())),
        None => options.dump(&model, &HOST, Stage::Plan, inputs).map(drop),
    };
    result.map_err(|error| error.to_string())
}
