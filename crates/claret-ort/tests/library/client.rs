//! A thin client of the table: calls that give results, and objects that release themselves.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::{CStr, c_char};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use claret_testing::notation;
use dlopen2::raw::Library;
pub use ort_sys::ONNXTensorElementDataType::{
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT as FLOAT, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32 as INT32,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 as INT64, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING as STRING,
};
pub use ort_sys::OrtErrorCode::*;
pub use ort_sys::*;

pub static BASE: LazyLock<&OrtApiBase> = LazyLock::new(|| unsafe {
    let name = format!("{DLL_PREFIX}claret_ort{DLL_SUFFIX}");
    let library = Library::open(std::env::current_exe().unwrap().with_file_name(name)).unwrap();
    let get: extern "system" fn() -> *const OrtApiBase = library.symbol("OrtGetApiBase").unwrap();
    std::mem::forget(library);
    &*get()
});

pub static API: LazyLock<&OrtApi> = LazyLock::new(|| unsafe { &*(BASE.GetApi)(ORT_API_VERSION) });

#[derive(Debug)]
pub struct Failure {
    pub code: OrtErrorCode,
    pub message: String,
}

/// Reads and releases `status`.
pub fn outcome(status: OrtStatusPtr) -> Result<(), Failure> {
    if status.0.is_null() {
        return Ok(());
    }
    let code = unsafe { (API.GetErrorCode)(status.0) };
    let message = lent_text(unsafe { (API.GetErrorMessage)(status.0) });
    unsafe { (API.ReleaseStatus)(status.0) };
    Err(Failure { code, message })
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T, Failure>, code: OrtErrorCode, part: &str) {
    let Err(failure) = result else { panic!("no failure: {part}") };
    assert!(failure.code == code && failure.message.contains(part), "{failure:?} lacks {part:?}");
}

/// Calls a function that gives a status.
macro_rules! attempt {
    ($name:ident($($argument:expr),*)) => {{
        #[allow(unused_unsafe)]
        let status = unsafe { (API.$name)($($argument),*) };
        outcome(status)
    }};
}

/// As `attempt`, for a call that must succeed.
macro_rules! call {
    ($($call:tt)*) => { attempt!($($call)*).unwrap() };
}

/// As `attempt`, for a function whose last argument is where its result goes.
macro_rules! try_get {
    ($name:ident($($argument:expr),*)) => {{
        let mut out = std::mem::MaybeUninit::uninit();
        attempt!($name($($argument,)* out.as_mut_ptr())).map(|()| {
            #[allow(unused_unsafe)]
            unsafe { out.assume_init() }
        })
    }};
}

macro_rules! get {
    ($($call:tt)*) => { try_get!($($call)*).unwrap() };
}

/// As `get`, for a result that the caller must release.
macro_rules! make {
    ($($call:tt)*) => { Owned(get!($($call)*)) };
}

pub trait Released {
    fn release(object: *mut Self);
}

macro_rules! released_by {
    ($($object:ident: $release:ident,)*) => {$(
        impl Released for $object {
            fn release(object: *mut Self) {
                unsafe { (API.$release)(object) }
            }
        }
    )*};
}
released_by! {
    OrtEnv: ReleaseEnv,
    OrtIoBinding: ReleaseIoBinding,
    OrtMemoryInfo: ReleaseMemoryInfo,
    OrtModelMetadata: ReleaseModelMetadata,
    OrtRunOptions: ReleaseRunOptions,
    OrtSession: ReleaseSession,
    OrtSessionOptions: ReleaseSessionOptions,
    OrtTensorTypeAndShapeInfo: ReleaseTensorTypeAndShapeInfo,
    OrtTypeInfo: ReleaseTypeInfo,
    OrtValue: ReleaseValue,
}

pub struct Owned<T: Released>(pub *mut T);

unsafe impl Sync for Owned<OrtSession> {}

impl<T: Released> Drop for Owned<T> {
    fn drop(&mut self) {
        T::release(self.0);
    }
}

pub type Options = Owned<OrtSessionOptions>;
pub type Session = Owned<OrtSession>;
pub type Value = Owned<OrtValue>;

pub fn allocator() -> *mut OrtAllocator {
    get!(GetAllocatorWithDefaultOptions())
}

pub fn lent_text(text: *const c_char) -> String {
    unsafe { CStr::from_ptr(text) }.to_str().unwrap().into()
}

/// Reads and frees an array that came from the default allocator.
pub fn given_array<T: Copy>(start: *mut T, len: usize) -> Vec<T> {
    let items = unsafe { std::slice::from_raw_parts(start, len) }.to_vec();
    call!(AllocatorFree(allocator(), start.cast()));
    items
}

/// As [`given_array`], for a string.
pub fn given_text(text: *mut c_char) -> String {
    let copy = lent_text(text);
    call!(AllocatorFree(allocator(), text.cast()));
    copy
}

pub fn environment() -> Owned<OrtEnv> {
    make!(CreateEnv(OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING, c"test".as_ptr()))
}

pub fn host_memory() -> Owned<OrtMemoryInfo> {
    make!(CreateCpuMemoryInfo(OrtAllocatorType::OrtArenaAllocator, OrtMemType::OrtMemTypeDefault))
}

/// The file of a model in [`notation`].
pub fn model(inputs: &[(&str, &str)], weights: &[(&str, &str)], nodes: &[&str]) -> Vec<u8> {
    notation::encode(notation::graph(inputs, weights, nodes), 21, vec![])
}

/// `y = 2x`, for a vector of any length.
pub fn doubler() -> Vec<u8> {
    model(&[("x", "f32[n]")], &[("factor", "f32[] 2")], &["y = Mul(x,factor)"])
}

impl Options {
    pub fn new() -> Self {
        make!(CreateSessionOptions())
    }

    pub fn with(self, key: &CStr, value: &CStr) -> Self {
        call!(AddSessionConfigEntry(self.0, key.as_ptr(), value.as_ptr()));
        self
    }

    pub fn load(&self, file: &[u8]) -> Result<Session, Failure> {
        let bytes = file.as_ptr().cast();
        try_get!(CreateSessionFromArray(environment().0, bytes, file.len(), self.0)).map(Owned)
    }
}

impl Session {
    pub fn new(file: &[u8]) -> Self {
        Options::new().load(file).unwrap()
    }

    /// One on the built-in CPU device, and one on OpenCL if there is a device.
    pub fn on_each_device(file: &[u8]) -> Vec<Self> {
        let opencl = Options::new().with(c"claret.device", c"opencl").load(file);
        let opencl = opencl.inspect_err(|failure| {
            assert!(failure.code == ORT_EP_FAIL && std::env::var_os("CI").is_none(), "{failure:?}");
            eprintln!("skipped on OpenCL: there is no usable device");
        });
        [Self::new(file)].into_iter().chain(opencl).collect()
    }

    /// Runs for one `output`, whose `result` is null or is the value to write it into.
    pub fn run_to(
        &self,
        options: *const OrtRunOptions,
        inputs: &[(&CStr, &Value)],
        output: &CStr,
        result: &mut *mut OrtValue,
    ) -> Result<(), Failure> {
        let names: Vec<_> = inputs.iter().map(|(name, _)| name.as_ptr()).collect();
        let values: Vec<_> = inputs.iter().map(|(_, value)| value.0.cast_const()).collect();
        let (names, values) = (names.as_ptr(), values.as_ptr());
        attempt!(Run(self.0, options, names, values, inputs.len(), &output.as_ptr(), 1, result))
    }

    pub fn run(&self, inputs: &[(&CStr, &Value)], output: &CStr) -> Result<Value, Failure> {
        let mut result = null_mut();
        self.run_to(null(), inputs, output, &mut result).map(|()| Owned(result))
    }
}

impl Value {
    pub fn allocate(element: ONNXTensorElementDataType, shape: &[i64]) -> Self {
        make!(CreateTensorAsOrtValue(allocator(), shape.as_ptr(), shape.len(), element))
    }

    /// A tensor in the library's memory.
    pub fn of<T: Copy>(element: ONNXTensorElementDataType, shape: &[i64], items: &[T]) -> Self {
        let value = Self::allocate(element, shape);
        assert_eq!(get!(GetTensorSizeInBytes(value.0)), size_of_val(items));
        unsafe { value.data::<T>().copy_from(items.as_ptr(), items.len()) };
        value
    }

    pub fn vector(items: &[f32]) -> Self {
        Self::of(FLOAT, &[items.len() as i64], items)
    }

    /// A tensor of floats over the caller's `memory`.
    pub fn over(memory: *mut [f32], shape: &[i64]) -> Self {
        let size = memory.len() * size_of::<f32>();
        let (extents, rank) = (shape.as_ptr(), shape.len());
        let start = memory.cast();
        make!(CreateTensorWithDataAsOrtValue(host_memory().0, start, size, extents, rank, FLOAT))
    }

    pub fn data<T>(&self) -> *mut T {
        get!(GetTensorMutableData(self.0)).cast()
    }

    pub fn shape(&self) -> Vec<i64> {
        extents(make!(GetTensorTypeAndShape(self.0)).0)
    }

    pub fn items<T: Copy>(&self) -> Vec<T> {
        let count = self.shape().iter().product::<i64>() as usize;
        unsafe { std::slice::from_raw_parts(self.data(), count) }.to_vec()
    }

    pub fn floats(&self) -> Vec<f32> {
        self.items()
    }

    /// An item of a sequence, or the keys or the values of a map.
    pub fn part(&self, index: i32) -> Self {
        make!(GetValue(self.0, index, allocator()))
    }
}

pub fn extents(info: *const OrtTensorTypeAndShapeInfo) -> Vec<i64> {
    let mut extents = vec![0; get!(GetDimensionsCount(info))];
    call!(GetDimensions(info, extents.as_mut_ptr(), extents.len()));
    extents
}
