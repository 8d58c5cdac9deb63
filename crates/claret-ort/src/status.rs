//! `OrtStatus`: an error's code and message.

use std::ffi::{CStr, CString, c_char};
use std::fmt;

use claret::Error;
use ort_sys::OrtErrorCode::{self, *};
use ort_sys::{OrtStatus, OrtStatusPtr};

use crate::abi::{Code, Handle, Object};

pub type Result<T = ()> = std::result::Result<T, Status>;

#[derive(Debug)]
pub struct Status {
    code: OrtErrorCode,
    message: CString,
    /// Whether the program made it, so that its message must stay as it is.
    is_verbatim: bool,
}

impl Object for Status {
    type Raw = OrtStatus;
}

/// Text for C, which ends at its first zero.
pub fn terminated(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("there is no zero left")
}

impl Status {
    pub fn new(code: OrtErrorCode, message: impl AsRef<str>) -> Self {
        Self { code, message: terminated(message.as_ref()), is_verbatim: false }
    }

    /// The same error, said to be of some `place`.
    pub fn within(self, place: impl fmt::Display) -> Self {
        if self.is_verbatim { self } else { Self::new(self.code, format!("{place}: {self}")) }
    }
}

pub fn invalid<Text: AsRef<str>>(message: Text) -> Status {
    Status::new(ORT_INVALID_ARGUMENT, message)
}

pub fn unsupported(message: impl AsRef<str>) -> Status {
    Status::new(ORT_NOT_IMPLEMENTED, message)
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.to_string_lossy().fmt(f)
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Forked { device } => {
                let message = format!(
                    "{device} was started before this process forked, and its threads stayed \
                     behind; make the session in the child, and for OpenCL make none before the fork"
                );
                return Self::new(ORT_FAIL, message);
            }
            Error::Input { .. } | Error::Tensor(_) | Error::Option(_) | Error::BadIndex { .. } => {
                ORT_INVALID_ARGUMENT
            }
            Error::Unsupported(_) | Error::UnsupportedExtension { .. } => ORT_NOT_IMPLEMENTED,
            Error::NoDevice { .. } | Error::OpenCl(_) => ORT_EP_FAIL,
            Error::Internal(_) => ORT_RUNTIME_EXCEPTION,
            _ => ORT_FAIL,
        };
        Self::new(code, error.to_string())
    }
}

impl From<Status> for OrtStatusPtr {
    fn from(status: Status) -> Self {
        Self(Handle::give(status))
    }
}

/// Its result is a status, so it "fails" with the one that it is to make.
pub fn CreateStatus(code: Code, message: Option<&CStr>) -> Result {
    const CODES: [OrtErrorCode; 16] = [
        ORT_OK,
        ORT_FAIL,
        ORT_INVALID_ARGUMENT,
        ORT_NO_SUCHFILE,
        ORT_NO_MODEL,
        ORT_ENGINE_ERROR,
        ORT_RUNTIME_EXCEPTION,
        ORT_INVALID_PROTOBUF,
        ORT_MODEL_LOADED,
        ORT_NOT_IMPLEMENTED,
        ORT_INVALID_GRAPH,
        ORT_EP_FAIL,
        ORT_MODEL_LOAD_CANCELED,
        ORT_MODEL_REQUIRES_COMPILATION,
        ORT_NOT_FOUND,
        ORT_DEVICE_RESET,
    ];
    let code = CODES.into_iter().find(|&known| known as Code == code).unwrap_or(ORT_FAIL);
    Err(Status { code, message: message.unwrap_or_default().into(), is_verbatim: true })
}

/// Null stands for success.
pub fn GetErrorCode(status: Option<&Status>) -> Result<OrtErrorCode> {
    Ok(status.map_or(ORT_OK, |status| status.code))
}

pub fn GetErrorMessage(status: Option<&Status>) -> Result<*const c_char> {
    Ok(status.map_or(c"", |status| &status.message).as_ptr())
}
