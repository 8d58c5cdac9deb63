//! What a driver says about a device, from wherever it comes: the driver itself, a built-in file,
//! a saved one, or the output of `clinfo --raw`. All are interpreted by the same code.

mod clinfo;
pub(crate) mod properties;

use std::collections::BTreeMap;
use std::path::Path;

use claret_files::read_text;
use itertools::Itertools;
use properties::{ALL, NAME, Property};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::driver::DeviceId;
use crate::{Error, Result};

/// The version of the file format that is written, and the latest that is read.
const FORMAT: u64 = 1;

macro_rules! built_in {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../../profiles/", $name, ".json")))),*]
    };
}

const BUILT_IN: &[(&str, &str)] = built_in![
    "adreno-650" "adreno-830" "amd-clover-cl11" "amd-gfx1030-rocm" "amd-gfx1100-rocm"
    "amd-gfx1150-apu" "amd-gfx1201-rocm" "amd-gfx942-rocm" "apple-m1" "intel-arc-a770"
    "intel-arc-b580" "intel-igpu-46d1" "intel-lunar-lake" "mali-g52" "mali-g610" "mali-g720"
    "mali-g925" "nvidia-h100" "nvidia-rtx3090" "nvidia-rtx4090" "nvidia-rtx5090" "opencl-1.0"
    "phytium-ftg340" "powervr-ge8320" "rusticl-freedreno-a690" "rusticl-radeonsi-navi22"
    "videocore4-vc4cl"
];

/// The facts about an OpenCL device, which need not be present.
///
/// ```
/// let mali = claret_opencl::Profile::find("mali-g610")?;
/// assert!(mali.target().f16 && !mali.target().f64);
/// assert_eq!(claret_opencl::Profile::parse(&mali.to_json())?, mali);
/// # Ok::<(), claret_opencl::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    claret_profile: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    /// Whether the device may have more extensions than are listed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) partial_extensions: bool,
    /// Whether it was written from what is published, and not saved from a device.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) unconfirmed: bool,
    properties: BTreeMap<String, Value>,
}

impl Profile {
    fn new(properties: impl Iterator<Item = (Property, Value)>) -> Self {
        Self {
            claret_profile: FORMAT,
            name: None,
            description: None,
            partial_extensions: false,
            unconfirmed: false,
            properties: properties.map(|(property, value)| (property.name.into(), value)).collect(),
        }
    }

    pub(crate) fn query(id: DeviceId) -> Self {
        Self::new(ALL.iter().filter_map(|&property| Some((property, property.query(id)?))))
    }

    /// The profiles that come with claret, in order of name.
    pub fn built_in() -> Vec<Self> {
        BUILT_IN.iter().map(|(name, _)| Self::find(name).expect("it is valid")).collect()
    }

    /// The built-in profile of this name, or else the one in the file at this path.
    pub fn find(choice: &str) -> Result<Self> {
        match BUILT_IN.iter().find(|(name, _)| *name == choice) {
            Some((_, text)) => Self::parse(text),
            None if Path::new(choice).exists() => Self::open(choice),
            None => Err(Error::Profile(format!(
                "there is no target {choice:?}; give a file from `claret devices --save` or \
                 `clinfo --raw`, or one of: {}",
                BUILT_IN.iter().map(|(name, _)| name).format(", ")
            ))),
        }
    }

    /// Reads a file that [`Self::parse`] takes.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let parsed = read_text(path).map_err(|it| it.to_string()).and_then(|text| parse(&text));
        parsed
            .map_err(|reason| Error::Profile(format!("cannot use {path:?} as a target: {reason}")))
    }

    /// Reads what [`Self::to_json`] gives, or the output of `clinfo --raw`. Of several devices
    /// there, it takes the first GPU.
    pub fn parse(text: &str) -> Result<Self> {
        parse(text).map_err(|reason| Error::Profile(format!("cannot use the profile: {reason}")))
    }

    /// The profile as the text of a file.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("its keys are text") + "\n"
    }

    /// The name that the profile was given, or else the device's own.
    pub fn name(&self) -> &str {
        self.name.as_deref().or(self.text(NAME)).unwrap_or("the unnamed device")
    }

    fn get(&self, property: Property) -> Option<&Value> {
        self.properties.get(property.name)
    }

    pub(crate) fn text(&self, property: Property) -> Option<&str> {
        self.get(property)?.as_str()
    }

    pub(crate) fn number(&self, property: Property) -> Option<u64> {
        self.get(property)?.as_u64()
    }

    pub(crate) fn flag(&self, property: Property) -> Option<bool> {
        self.get(property)?.as_bool()
    }

    pub(crate) fn numbers(&self, property: Property) -> Option<Vec<u64>> {
        self.get(property)?.as_array()?.iter().map(Value::as_u64).collect()
    }

    /// Whether the list that is `property` holds `name`.
    pub(crate) fn holds(&self, property: Property, name: &str) -> Option<bool> {
        Some(self.get(property)?.as_array()?.iter().any(|item| item == name))
    }
}

fn parse(text: &str) -> std::result::Result<Profile, String> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if text.starts_with('{') { from_json(text) } else { clinfo::parse(text) }
}

fn from_json(text: &str) -> std::result::Result<Profile, String> {
    let file: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
    // A later format may have any other shape, so its number is read first.
    match file["claret_profile"].as_u64() {
        Some(1..=FORMAT) => {}
        Some(format) => {
            return Err(format!(
                "it is in format {format}, and this claret reads up to {FORMAT}; update claret"
            ));
        }
        None => {
            return Err(
                "it has no \"claret_profile\" number; `claret devices --save` writes one".into()
            );
        }
    }
    let profile: Profile = serde_json::from_value(file).map_err(|error| error.to_string())?;
    for &property in ALL {
        if let Some(wanted) = profile.get(property).and_then(|value| property.objection(value)) {
            return Err(format!("{} must be {wanted}", property.name));
        }
    }
    Ok(profile)
}
