//! A model's inputs, from the files that `--input` names or from a seed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap_lex::OsStrExt;
use claret::{DType, Dim, Model, Port, Tensor};
use itertools::Itertools;

use crate::files::image::{ImageArguments, is_image};
use crate::files::{self, numpy};
use crate::report::note;

#[derive(Default)]
pub struct Inputs {
    /// By the names of the model's inputs.
    tensors: Vec<(String, Tensor)>,
    /// The size of each dimension, if any input was made up.
    made_up_sizes: Option<BTreeMap<String, usize>>,
}

#[derive(clap::Args)]
pub struct InputArguments {
    /// A .npy, .npz, ONNX .pb, PNG or JPEG file. With no NAME, a .npz or .pb file gives its own
    /// names, and other files fill the remaining inputs in order
    #[arg(short, long = "input", value_name = "[NAME=]FILE")]
    inputs: Vec<OsString>,
    #[command(flatten)]
    image: ImageArguments,
}

/// What a file holds.
enum Content {
    Arrays(Vec<(String, Tensor)>),
    Single(Single),
}

/// One tensor. An image becomes one only when its input is known.
enum Single {
    Tensor(Tensor),
    Image(Vec<u8>),
}

/// A tensor that waits until the files which name their inputs have been read.
struct Unplaced<'a> {
    /// The input that its argument names.
    port: Option<&'a Port>,
    path: &'a Path,
    single: Single,
}

fn decode(bytes: Vec<u8>, model: &Model) -> Result<Content> {
    Ok(if numpy::is_npz(&bytes) {
        Content::Arrays(numpy::read_npz(&bytes)?)
    } else if numpy::is_npy(&bytes) {
        Content::Single(Single::Tensor(numpy::read_npy(&bytes[..])?))
    } else if is_image(&bytes) {
        Content::Single(Single::Image(bytes))
    } else {
        let (name, tensor) = Tensor::from_onnx(bytes)
            .context("it is not a .npy, .npz, PNG or JPEG file, nor an ONNX tensor")?;
        match model.inputs().iter().any(|port| port.name == name) {
            true => Content::Arrays(vec![(name, tensor)]),
            false => Content::Single(Single::Tensor(tensor)),
        }
    })
}

/// The type to make a tensor of for `port`.
pub fn element_type(port: &Port) -> Result<DType> {
    port.dtype.with_context(|| format!("input {:?} is not a tensor of a supported type", port.name))
}

fn expected(model: &Model) -> String {
    format!("the model's inputs are {}", Port::folded(model.inputs()).join(", "))
}

/// Splits `[NAME=]FILE`. Both parts may hold `=`, so the model's names and the files decide.
fn split<'a>(argument: &'a OsStr, model: &'a Model) -> Result<(Option<&'a Port>, &'a Path)> {
    let named = model.inputs().iter().filter_map(|port| {
        Some((Some(port), Path::new(argument.strip_prefix(&port.name)?.strip_prefix("=")?)))
    });
    let readings = named.chain([(None, Path::new(argument))]).collect_vec();
    if let Some(&reading) = readings.iter().find(|(_, path)| path.exists()) {
        return Ok(reading);
    }
    match argument.split_once("=") {
        Some((name, _)) if readings.len() == 1 => {
            bail!("there is no input {name:?} and no file {argument:?}; {}", expected(model))
        }
        _ => Ok(readings[0]),
    }
}

impl InputArguments {
    /// Reads every file.
    pub fn read(&self, model: &Model) -> Result<Inputs> {
        let context = |path: &Path| format!("cannot use {}", path.display());
        let mut inputs = Inputs::default();
        let mut singles = Vec::new();
        for argument in &self.inputs {
            let (port, path) = split(argument, model)?;
            match (decode(files::read(path)?, model).with_context(|| context(path))?, port) {
                (Content::Arrays(arrays), None) if are_unnamed(&arrays, model) => {
                    for (_, tensor) in arrays {
                        singles.push(Unplaced { port: None, path, single: Single::Tensor(tensor) });
                    }
                }
                (Content::Arrays(arrays), None) => inputs.tensors.extend(arrays),
                (Content::Arrays(arrays), Some(port)) => {
                    let tensor = choose(arrays, &port.name).with_context(|| context(path))?;
                    inputs.tensors.push((port.name.clone(), tensor));
                }
                (Content::Single(single), port) => singles.push(Unplaced { port, path, single }),
            }
        }
        ensure!(
            !self.image.any() || singles.iter().any(|it| matches!(it.single, Single::Image(_))),
            "--resize, --mean and --std apply to PNG and JPEG inputs, and none was given"
        );
        singles.sort_by_key(|it| it.port.is_none());
        for Unplaced { port, path, single } in singles {
            let port = port.or_else(|| inputs.missing(model).next()).with_context(|| {
                format!("no input is left for {}; {}", path.display(), expected(model))
            })?;
            let tensor = match single {
                Single::Tensor(tensor) => tensor,
                Single::Image(file) => {
                    self.image.read(&file, port).with_context(|| context(path))?
                }
            };
            inputs.tensors.push((port.name.clone(), tensor));
        }
        Ok(inputs)
    }
}

/// Whether the names are only those that NumPy gives to arrays that are saved with none.
fn are_unnamed(arrays: &[(String, Tensor)], model: &Model) -> bool {
    arrays.iter().enumerate().all(|(at, (name, _))| {
        *name == format!("arr_{at}") && model.inputs().iter().all(|port| port.name != *name)
    })
}

/// The array called `name`, or the only one.
fn choose(mut arrays: Vec<(String, Tensor)>, name: &str) -> Result<Tensor> {
    let found = arrays.iter().position(|(own, _)| own == name || arrays.len() == 1);
    let found = found.with_context(|| {
        format!("it has no array {name:?}, only {:?}", arrays.iter().map(|a| &a.0).format(", "))
    })?;
    Ok(arrays.swap_remove(found).1)
}

impl Inputs {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// Those of the model's inputs that are here, with the shapes that they have.
    pub fn ports(&self, model: &Model) -> Vec<Port> {
        let sized = |port: &Port| {
            let shape = self.get(&port.name)?.shape().iter().map(|&extent| Dim::Fixed(extent));
            Some(Port { shape: Some(shape.collect()), ..port.clone() })
        };
        model.inputs().iter().filter_map(sized).collect()
    }

    fn get(&self, name: &str) -> Option<&Tensor> {
        self.iter().find(|(own, _)| *own == name).map(|(_, tensor)| tensor)
    }

    fn missing<'a>(&self, model: &'a Model) -> impl Iterator<Item = &'a Port> {
        model.inputs().iter().filter(|port| self.get(&port.name).is_none())
    }

    /// The sizes that `dims` and the given inputs set.
    fn known_sizes(&self, model: &Model, dims: &[(String, usize)]) -> BTreeMap<String, usize> {
        let mut known = BTreeMap::from_iter(dims.iter().cloned());
        for port in model.inputs() {
            let extents = self.get(&port.name).map_or(&[][..], Tensor::shape);
            for (axis, &extent) in extents.iter().enumerate() {
                if let Some(name) = port.dim_name(axis) {
                    known.entry(name).or_insert(extent);
                }
            }
        }
        known
    }

    /// Makes up the inputs that were not given: floats from -1 to 1, masks of ones, and otherwise 0
    /// or 1, which suit indices. Dimensions that neither `dims` nor a given input sets are chosen.
    pub fn seed(mut self, model: &Model, dims: &[(String, usize)]) -> Result<Self> {
        let missing = self.missing(model).collect_vec();
        if missing.is_empty() {
            return Ok(self);
        }
        if missing.iter().any(|port| port.dtype.is_none()) {
            // This names the type, such as string. No file or size would help.
            bail!(claret::Error::Unsupported(model.unsupported()));
        }
        let with_advice = |error| anyhow!("{error} with --input");
        Port::check_made_up(missing.iter().copied()).map_err(with_advice)?;
        let mut sizes = self.known_sizes(model, dims);
        let chosen = model.choose_sizes(&sizes).map_err(with_advice)?;
        if !chosen.is_empty() {
            let settings = chosen.iter().map(|(name, size)| format!("{name:?} = {size}"));
            note(format_args!("chose {}; set others with --dim NAME=N", settings.format(", ")));
        }
        sizes.extend(chosen);
        let mut random = fastrand::Rng::with_seed(0);
        for port in missing {
            let extents = port.extents().with_context(|| {
                format!("input {port} has no declared shape; give it with --input")
            })?;
            let extent = |(axis, fixed): (usize, Option<usize>)| {
                fixed.or_else(|| Some(sizes[&port.dim_name(axis)?]))
            };
            let shape = extents.into_iter().enumerate().filter_map(extent).collect_vec();
            let is_mask = port.name.to_lowercase().contains("mask");
            let count = shape.iter().fold(1_usize, |count, &extent| count.saturating_mul(extent));
            let dtype = element_type(port)?;
            let value = |at| match dtype.is_float() {
                true => 2.0 * random.f64() - 1.0,
                // A mask of another name then keeps at least one element.
                false => f64::from(is_mask || at == 0 || random.bool()),
            };
            let tensor = Tensor::from_f64(dtype, shape, (0..count).map(value))?;
            self.tensors.push((port.name.clone(), tensor));
        }
        Ok(Self { made_up_sizes: Some(sizes), ..self })
    }

    /// The `error` of a run on these, with advice if their being made up may be its cause.
    pub fn explain(&self, model: &Model, error: claret::Error) -> anyhow::Error {
        use claret::Error::{BadIndex, Model};
        let Some(sizes) = &self.made_up_sizes else { return error.into() };
        let advice = match error {
            Model(_) if matches!(model.accepts_sizes(sizes), Ok(false)) => {
                "give real ones with --input, or other sizes with --dim"
            }
            BadIndex { .. } | Model(_) => "give real values with --input",
            error => return error.into(),
        };
        anyhow!("{error}\nInputs were made up; {advice}")
    }
}
