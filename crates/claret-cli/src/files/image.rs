//! Turning a PNG or JPEG file into the tensor that a model's input asks for.

use std::io::Cursor;

use anyhow::{Context, Result, bail, ensure};
use claret::{Port, Tensor};
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};

use crate::inputs::element_type;

/// The most pixels before, during or after resizing, which as `f32` RGBA are 2 GiB.
const MAX_PIXELS: u64 = 1 << 27;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Images")]
pub struct ImageArguments {
    /// Resize to N by N, or W by H, pixels [default: the model's size, where it is fixed]
    #[arg(long, value_name = "N|WxH", value_parser = parse_size)]
    resize: Option<(u32, u32)>,
    /// Subtract this from pixels, which run from 0 to 1: one number, or one for each channel
    #[arg(long, value_delimiter = ',', value_name = "R,G,B", allow_hyphen_values = true)]
    mean: Vec<f64>,
    /// Then divide by this: one number, or one for each channel
    #[arg(long, value_delimiter = ',', value_name = "R,G,B")]
    std: Vec<f64>,
}

fn parse_size(text: &str) -> Result<(u32, u32)> {
    let (width, height) = text.split_once(['x', 'X']).unwrap_or((text, text));
    let size = width.parse().ok().zip(height.parse().ok()).filter(|&(w, h)| w > 0 && h > 0);
    size.context("expected a size in pixels, such as 224 or 640x480")
}

/// Whether `bytes` begin as a PNG or JPEG file does.
pub fn is_image(bytes: &[u8]) -> bool {
    matches!(image::guess_format(bytes), Ok(ImageFormat::Png | ImageFormat::Jpeg))
}

/// Whether `bytes` are a JPEG file that lacks its end, which the decoder would silently fill in.
fn is_cut_jpeg(bytes: &[u8]) -> bool {
    let Some(mut rest) = bytes.strip_prefix(b"\xff\xd8") else { return false };
    // The segments before the first scan can hold a thumbnail, with an end of its own.
    while let &[0xff, 0xc0..=0xcf | 0xdb..=0xfe, high, low, ..] = rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    !rest.array_windows().any(|pair| pair == b"\xff\xd9")
}

fn check_size(subject: &str, (width, height): (u32, u32)) -> Result<()> {
    ensure!(
        (1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))),
        "{subject} {width}x{height}, and an image must have from 1 to {MAX_PIXELS} pixels"
    );
    Ok(())
}

/// Where an input keeps the axes of an image. Any axes before them have extent 1.
struct Layout {
    rank: usize,
    /// The width's axis is the next.
    height: usize,
    channels: Option<usize>,
}

impl Layout {
    fn of(extents: &[Option<usize>]) -> Option<Self> {
        let rank = extents.len();
        let channels_at = |back: usize| rank >= 3 && matches!(extents[rank - back], Some(1 | 3));
        let (height, channels) = match rank {
            0 | 1 => return None,
            _ if channels_at(3) => (rank - 2, Some(rank - 3)),
            _ if channels_at(1) => (rank - 3, Some(rank - 1)),
            2 | 3 => (rank - 2, None),
            _ if extents[rank - 3].is_none() => (rank - 2, Some(rank - 3)),
            _ => return None,
        };
        Some(Self { rank, height, channels })
    }
}

impl ImageArguments {
    /// Whether any of the options was given.
    pub fn any(&self) -> bool {
        self.resize.is_some() || !self.mean.is_empty() || !self.std.is_empty()
    }

    /// The image in `bytes`, in the size, layout and type of `port`.
    pub fn read(&self, bytes: &[u8], port: &Port) -> Result<Tensor> {
        let extents = port.extents().unwrap_or(vec![None; 4]);
        let dtype = element_type(port)?;
        let layout = Layout::of(&extents)
            .with_context(|| format!("the model's input {port} is not a grey or RGB image"))?;
        let channels = layout.channels.map_or(1, |axis| extents[axis].unwrap_or(3));

        ensure!(!is_cut_jpeg(bytes), "it is cut short; download or save it again");
        let mut decoder =
            ImageReader::new(Cursor::new(bytes)).with_guessed_format()?.into_decoder()?;
        check_size("it is", decoder.dimensions())?;
        let orientation = decoder.orientation()?;
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(orientation);

        let side = |axis: usize, own| extents[axis].map_or(Ok(own), u32::try_from);
        let fixed = (side(layout.height + 1, image.width())?, side(layout.height, image.height())?);
        let (width, height) = self.resize.unwrap_or(fixed);
        check_size("it would be resized to", (width, height))?;
        // The height is changed first.
        check_size("it would be resized by way of", (image.width(), height))?;
        let image = DynamicImage::from(image.into_rgb32f());
        let image = image.resize_exact(width, height, FilterType::Triangle).into_rgb32f();

        let mut shape = vec![1; layout.rank];
        (shape[layout.height], shape[layout.height + 1]) = (height as usize, width as usize);
        if let Some(axis) = layout.channels {
            shape[axis] = channels;
        }
        let scale = self.scale(port, channels)?;
        let pixels = width as usize * height as usize;
        let channels_last = layout.channels > Some(layout.height);
        let value = |at: usize| {
            let (pixel, channel) = match channels_last {
                true => (at / channels, at % channels),
                false => (at % pixels, at / pixels),
            };
            let [r, g, b] = [0, 1, 2].map(|c| f64::from(image.as_raw()[3 * pixel + c]));
            // The weights of ITU-R BT.601, which Pillow and OpenCV use.
            let grey = 0.299 * r + 0.587 * g + 0.114 * b;
            scale(if channels == 1 { grey } else { [r, g, b][channel] }, channel)
        };
        Ok(Tensor::from_f64(dtype, shape, (0..pixels * channels).map(value))?)
    }

    /// From a channel's brightness, between 0 and 1, to what the model is given.
    fn scale(&self, port: &Port, channels: usize) -> Result<impl Fn(f64, usize) -> f64> {
        let is_float = element_type(port)?.is_float();
        ensure!(
            is_float || self.mean.is_empty() && self.std.is_empty(),
            "--mean and --std are for floats, and the model's input is {port}"
        );
        ensure!(!self.std.contains(&0.0), "--std must not be 0");
        let is_finite = self.mean.iter().chain(&self.std).all(|it| it.is_finite());
        ensure!(is_finite, "--mean and --std must be finite");
        let per_channel = |option: &str, values: &[f64], default: f64| match *values {
            [] => Ok(vec![default; channels]),
            [value] => Ok(vec![value; channels]),
            _ if values.len() == channels => Ok(values.to_vec()),
            _ => bail!("{option} has {} numbers, for {channels} channels in {port}", values.len()),
        };
        let mean = per_channel("--mean", &self.mean, 0.0)?;
        let std = per_channel("--std", &self.std, 1.0)?;
        Ok(move |value: f64, channel: usize| match is_float {
            true => (value - mean[channel]) / std[channel],
            false => (value * 255.0).round(),
        })
    }
}

#[cfg(test)]
mod tests {
    use claret::{DType, Dim};
    use image::codecs::png::PngEncoder;
    use image::{ExtendedColorType, ImageEncoder};

    use super::*;

    /// A red pixel to the left of a blue one.
    fn png(exif: Option<&[u8]>) -> Vec<u8> {
        let mut file = Vec::new();
        let mut encoder = PngEncoder::new(&mut file);
        if let Some(exif) = exif {
            encoder.set_exif_metadata(exif.to_vec()).unwrap();
        }
        encoder.write_image(&[255, 0, 0, 0, 0, 255], 2, 1, ExtendedColorType::Rgb8).unwrap();
        file
    }

    /// An extent of 0 stands for one that is not fixed.
    fn port(dtype: DType, shape: &[usize]) -> Port {
        let dim = |&extent: &usize| if extent == 0 { Dim::Unknown } else { Dim::Fixed(extent) };
        Port {
            name: "x".into(),
            dtype: Some(dtype),
            shape: Some(shape.iter().map(dim).collect()),
            sequence: false,
            optional: false,
            labels: None,
        }
    }

    #[test]
    fn pixels_follow_the_inputs_layout() {
        let cases: [(&[usize], &[usize], &[u8]); 6] = [
            (&[0, 3, 0, 0], &[1, 3, 1, 2], &[255, 0, 0, 0, 0, 255]),
            (&[0, 0, 0, 3], &[1, 1, 2, 3], &[255, 0, 0, 0, 0, 255]),
            (&[3, 2, 0], &[3, 2, 2], &[255, 0, 255, 0, 0, 0, 0, 0, 0, 255, 0, 255]),
            (&[2, 0, 3], &[2, 2, 3], &[255, 0, 0, 0, 0, 255, 255, 0, 0, 0, 0, 255]),
            (&[1, 1, 0, 0], &[1, 1, 1, 2], &[76, 29]),
            (&[0, 0], &[1, 2], &[76, 29]),
        ];
        for (declared, shape, pixels) in cases {
            let port = port(DType::U8, declared);
            let tensor = ImageArguments::default().read(&png(None), &port).unwrap();
            assert_eq!((tensor.shape(), tensor.as_slice().unwrap()), (shape, pixels), "{port}");
        }
    }

    #[test]
    fn floats_are_resized_and_normalised() {
        let options =
            ImageArguments { resize: Some((1, 1)), mean: vec![0.0, 1.0, 0.25], std: vec![0.5] };
        let tensor = options.read(&png(None), &port(DType::F32, &[1, 3, 0, 0])).unwrap();
        assert_eq!(tensor.to_vec::<f32>().unwrap(), [1.0, -2.0, 0.5]);
    }

    #[test]
    fn exif_rotation_is_applied() {
        // One tag: orientation 8, a quarter turn anticlockwise.
        let exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x08\0\0\0\0\0\0\0";
        let port = port(DType::U8, &[0, 0]);
        let tensor = ImageArguments::default().read(&png(Some(exif)), &port).unwrap();
        assert_eq!((tensor.shape(), tensor.as_slice().unwrap()), (&[2, 1][..], &[29_u8, 76][..]));
    }
}
