//! The table of functions, in which no slot is null.

use std::sync::LazyLock;

use claret::Metadata;
use ort_sys::{OrtApi, OrtStatusPtr};

use crate::abi::{Release, missing, slot};
use crate::environment::{
    Accept, AcceptSetting, ArenaConfig, Create, Environment, PrepackedWeights, ThreadingOptions,
};
use crate::memory_info::MemoryInfo;
use crate::options::{RunOptions, SessionOptions};
use crate::providers::{AppendGpuProvider, CudaOptions, TensorRtOptions, UpdateProviderOptions};
use crate::session::binding::{self, IoBinding};
use crate::session::{Session, calls, metadata, profiling};
use crate::status::Status;
use crate::types::{MapInfo, SequenceInfo, TensorInfo, TypeInfo};
use crate::value::{Value, containers, dense, strings};
use crate::{
    allocator, environment, memory_info, options, providers, session, status, types, value, weights,
};

/// The slots that follow the known ones, for programs that were built for a later release.
const LATER_SLOTS: usize = 512;

#[repr(C)]
struct Table {
    known: OrtApi,
    later: [unsafe extern "system" fn() -> OrtStatusPtr; LATER_SLOTS],
}

pub fn api() -> *const OrtApi {
    static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
        known: known(),
        later: [missing(|| "A function from after ONNX Runtime 1.31"); LATER_SLOTS],
    });
    std::ptr::from_ref::<Table>(&TABLE).cast()
}

/// Every slot is named once, or this does not compile.
macro_rules! table {
    (
        modules { $($module:ident => [$($own:ident)*])* }
        shared { $($function:expr => [$($sharer:ident)*];)* }
        missing { $($absent:ident)* }
    ) => {
        OrtApi {
            $($($own: slot(|| stringify!($own), $module::$own),)*)*
            $($($sharer: slot(|| stringify!($sharer), $function),)*)*
            $($absent: missing(|| stringify!($absent)),)*
        }
    };
}

fn known() -> OrtApi {
    table! {
        modules {
            allocator => [
                GetAllocatorWithDefaultOptions CreateAllocator ReleaseAllocator GetSharedAllocator
                AllocatorAlloc AllocatorFree AllocatorGetInfo
            ]
            environment => [
                CreateEnv CreateEnvWithOptions CreateEnvWithCustomLogger
                CreateEnvWithGlobalThreadPools CreateEnvWithCustomLoggerAndGlobalThreadPools
                SetGlobalIntraOpNumThreads CreateArenaCfg CreateArenaCfgV2
                CreateAndRegisterAllocator GetEpDevices GetBuildInfoString
            ]
            memory_info => [
                CreateMemoryInfo CreateMemoryInfo_V2 CreateCpuMemoryInfo CompareMemoryInfo
                MemoryInfoGetName MemoryInfoGetId MemoryInfoGetMemType MemoryInfoGetType
                MemoryInfoGetDeviceType MemoryInfoGetDeviceMemType MemoryInfoGetVendorId
            ]
            options => [
                CloneSessionOptions SetIntraOpNumThreads DisablePerSessionThreads AddFreeDimensionOverride
                AddFreeDimensionOverrideByName SetSessionExecutionMode GetSessionExecutionMode
                EnableMemPattern DisableMemPattern GetMemPatternEnabled SetUserLoggingFunction
                AddSessionConfigEntry HasSessionConfigEntry GetSessionConfigEntry
                RunOptionsSetTerminate RunOptionsUnsetTerminate RunOptionsSetRunLogVerbosityLevel
                RunOptionsGetRunLogVerbosityLevel RunOptionsSetRunLogSeverityLevel
                RunOptionsGetRunLogSeverityLevel RunOptionsSetRunTag RunOptionsGetRunTag
                AddRunConfigEntry GetRunConfigEntry EnableProfiling DisableProfiling
            ]
            weights => [AddInitializer AddExternalInitializers AddExternalInitializersFromMemory]
            profiling => [SessionEndProfiling SessionGetProfilingStartTimeNs]
            providers => [
                GetAvailableProviders ReleaseAvailableProviders
                SessionOptionsAppendExecutionProvider
            ]
            binding => [
                CreateIoBinding BindInput BindOutput BindOutputToDevice ClearBoundInputs
                ClearBoundOutputs RunWithBinding GetBoundOutputNames GetBoundOutputValues
            ]
            calls => [Run RunAsync]
            metadata => [
                SessionGetModelMetadata ModelMetadataGetProducerName ModelMetadataGetGraphName
                ModelMetadataGetDomain ModelMetadataGetDescription ModelMetadataGetGraphDescription
                ModelMetadataGetVersion ModelMetadataLookupCustomMetadataMap
                ModelMetadataGetCustomMetadataMapKeys
            ]
            session => [
                CreateSession CreateSessionFromArray CreateSessionWithPrepackedWeightsContainer
                CreateSessionFromArrayWithPrepackedWeightsContainer SessionGetInputCount
                SessionGetInputName SessionGetInputTypeInfo SessionGetOutputCount
                SessionGetOutputName SessionGetOutputTypeInfo SessionGetOverridableInitializerCount
                SessionGetOverridableInitializerName SessionGetOverridableInitializerTypeInfo
            ]
            status => [CreateStatus GetErrorCode GetErrorMessage]
            types => [
                GetOnnxTypeFromTypeInfo GetDenotationFromTypeInfo CastTypeInfoToTensorInfo
                CastTypeInfoToSequenceTypeInfo CastTypeInfoToOptionalTypeInfo
                CastTypeInfoToMapTypeInfo GetSequenceElementType GetOptionalContainedTypeInfo
                GetMapKeyType GetMapValueType GetTensorElementType SetTensorElementType
                TensorTypeAndShape_HasShape GetDimensionsCount GetDimensions SetDimensions
                GetSymbolicDimensions SetSymbolicDimensions GetTensorShapeElementCount
            ]
            containers => [CreateValue GetValueCount GetValue]
            dense => [
                CreateTensorWithDataAsOrtValue CreateTensorWithDataAndDeleterAsOrtValue
                GetTensorMutableData GetTensorData GetTensorSizeInBytes TensorAt
            ]
            value => [
                CreateTensorAsOrtValue HasValue IsTensor IsSparseTensor GetValueType GetTypeInfo
                GetTensorTypeAndShape GetTensorElementTypeAndShapeDataReference GetTensorMemoryInfo
            ]
            strings => [
                FillStringTensor FillStringTensorElement GetResizedStringTensorElementBuffer
                GetStringTensorDataLength GetStringTensorContent GetStringTensorElementLength
                GetStringTensorElement
            ]
        }
        shared {
            Release::<Environment> => [ReleaseEnv];
            Release::<Status> => [ReleaseStatus];
            Release::<MemoryInfo> => [ReleaseMemoryInfo];
            Release::<Session> => [ReleaseSession];
            Release::<Value> => [ReleaseValue];
            Release::<RunOptions> => [ReleaseRunOptions];
            Release::<TypeInfo> => [ReleaseTypeInfo];
            Release::<TensorInfo> => [ReleaseTensorTypeAndShapeInfo];
            Release::<SessionOptions> => [ReleaseSessionOptions];
            Release::<MapInfo> => [ReleaseMapTypeInfo];
            Release::<SequenceInfo> => [ReleaseSequenceTypeInfo];
            Release::<Metadata> => [ReleaseModelMetadata];
            Release::<ThreadingOptions> => [ReleaseThreadingOptions];
            Release::<IoBinding> => [ReleaseIoBinding];
            Release::<ArenaConfig> => [ReleaseArenaCfg];
            Release::<PrepackedWeights> => [ReleasePrepackedWeightsContainer];
            Release::<TensorRtOptions> => [ReleaseTensorRTProviderOptions];
            Release::<CudaOptions> => [ReleaseCUDAProviderOptions];
            Create::<RunOptions> => [CreateRunOptions];
            Create::<TensorInfo> => [CreateTensorTypeAndShapeInfo];
            Create::<SessionOptions> => [CreateSessionOptions];
            Create::<ThreadingOptions> => [CreateThreadingOptions];
            Create::<PrepackedWeights> => [CreatePrepackedWeightsContainer];
            Create::<TensorRtOptions> => [CreateTensorRTProviderOptions];
            Create::<CudaOptions> => [CreateCUDAProviderOptions];
            Accept::<Environment> => [EnableTelemetryEvents DisableTelemetryEvents];
            AcceptSetting::<Environment> => [SetLanguageProjection UpdateEnvWithCustomLogLevel];
            Accept::<ThreadingOptions> => [SetGlobalDenormalAsZero];
            AcceptSetting::<ThreadingOptions> => [
                SetGlobalInterOpNumThreads SetGlobalSpinControl SetGlobalIntraOpThreadAffinity
            ];
            Accept::<SessionOptions> => [EnableCpuMemArena DisableCpuMemArena];
            AcceptSetting::<SessionOptions> => [
                SetOptimizedModelFilePath SetSessionLogId SetSessionLogVerbosityLevel
                SetSessionLogSeverityLevel SetSessionGraphOptimizationLevel SetInterOpNumThreads
                SetDeterministicCompute SessionOptionsSetEpSelectionPolicy
            ];
            Accept::<IoBinding> => [SynchronizeBoundInputs SynchronizeBoundOutputs];
            AppendGpuProvider => [
                SessionOptionsAppendExecutionProvider_CUDA
                SessionOptionsAppendExecutionProvider_CUDA_V2
                SessionOptionsAppendExecutionProvider_ROCM
                SessionOptionsAppendExecutionProvider_TensorRT
                SessionOptionsAppendExecutionProvider_TensorRT_V2
                SessionOptionsAppendExecutionProvider_MIGraphX
            ];
            UpdateProviderOptions::<CudaOptions> => [UpdateCUDAProviderOptions];
            UpdateProviderOptions::<TensorRtOptions> => [UpdateTensorRTProviderOptions];
            session::SessionGetMemoryInfo => [
                SessionGetMemoryInfoForInputs SessionGetMemoryInfoForOutputs
            ];
        }
        missing {
            CreateCustomOpDomain CustomOpDomain_Add AddCustomOpDomain RegisterCustomOpsLibrary
            CreateOpaqueValue GetOpaqueValue KernelInfoGetAttribute_float
            KernelInfoGetAttribute_int64 KernelInfoGetAttribute_string KernelContext_GetInputCount
            KernelContext_GetOutputCount KernelContext_GetInput KernelContext_GetOutput
            ReleaseCustomOpDomain SessionOptionsAppendExecutionProvider_OpenVINO
            SetCurrentGpuDeviceId GetCurrentGpuDeviceId KernelInfoGetAttributeArray_float
            KernelInfoGetAttributeArray_int64 GetTensorRTProviderOptionsAsString EnableOrtCustomOps
            RegisterAllocator UnregisterAllocator CreateSparseTensorAsOrtValue FillSparseTensorCoo
            FillSparseTensorCsr FillSparseTensorBlockSparse CreateSparseTensorWithValuesAsOrtValue
            UseCooIndices UseCsrIndices UseBlockSparseIndices GetSparseTensorFormat
            GetSparseTensorValuesTypeAndShape GetSparseTensorValues GetSparseTensorIndicesTypeShape
            GetSparseTensorIndices KernelContext_GetGPUComputeStream GetExecutionProviderApi
            SessionOptionsSetCustomCreateThreadFn SessionOptionsSetCustomThreadCreationOptions
            SessionOptionsSetCustomJoinThreadFn SetGlobalCustomCreateThreadFn
            SetGlobalCustomThreadCreationOptions SetGlobalCustomJoinThreadFn
            GetCUDAProviderOptionsAsString CreateOpAttr ReleaseOpAttr CreateOp InvokeOp ReleaseOp
            CopyKernelInfo ReleaseKernelInfo GetTrainingApi
            SessionOptionsAppendExecutionProvider_CANN CreateCANNProviderOptions
            UpdateCANNProviderOptions GetCANNProviderOptionsAsString ReleaseCANNProviderOptions
            RegisterCustomOpsLibrary_V2 RegisterCustomOpsUsingFunction KernelInfo_GetInputCount
            KernelInfo_GetOutputCount KernelInfo_GetInputName KernelInfo_GetOutputName
            KernelInfo_GetInputTypeInfo KernelInfo_GetOutputTypeInfo KernelInfoGetAttribute_tensor
            SessionOptionsAppendExecutionProvider_Dnnl CreateDnnlProviderOptions
            UpdateDnnlProviderOptions GetDnnlProviderOptionsAsString ReleaseDnnlProviderOptions
            KernelInfo_GetNodeName KernelInfo_GetLogger KernelContext_GetLogger Logger_LogMessage
            Logger_GetLoggingSeverityLevel KernelInfoGetConstantInput_tensor
            KernelContext_GetAllocator CreateROCMProviderOptions UpdateROCMProviderOptions
            GetROCMProviderOptionsAsString ReleaseROCMProviderOptions CreateAndRegisterAllocatorV2
            UpdateTensorRTProviderOptionsWithValue GetTensorRTProviderOptionsByName
            UpdateCUDAProviderOptionsWithValue GetCUDAProviderOptionsByName
            KernelContext_GetResource ShapeInferContext_GetInputCount
            ShapeInferContext_GetInputTypeShape ShapeInferContext_GetAttribute
            ShapeInferContext_SetOutputTypeShape ReadOpAttr KernelContext_ParallelFor
            SessionOptionsAppendExecutionProvider_OpenVINO_V2
            SessionOptionsAppendExecutionProvider_VitisAI KernelContext_GetScratchBuffer
            KernelInfoGetAllocator CreateLoraAdapter CreateLoraAdapterFromArray ReleaseLoraAdapter
            RunOptionsAddActiveLoraAdapter SetEpDynamicOptions ReleaseValueInfo ReleaseNode
            ReleaseGraph ReleaseModel GetValueInfoName GetValueInfoTypeInfo GetModelEditorApi
            SessionOptionsSetLoadCancellationFlag GetCompileApi CreateKeyValuePairs AddKeyValuePair
            GetKeyValue GetKeyValuePairs RemoveKeyValuePair ReleaseKeyValuePairs
            RegisterExecutionProviderLibrary UnregisterExecutionProviderLibrary
            SessionOptionsAppendExecutionProvider_V2 SessionOptionsSetEpSelectionPolicyDelegate
            HardwareDevice_Type HardwareDevice_VendorId HardwareDevice_Vendor
            HardwareDevice_DeviceId HardwareDevice_Metadata EpDevice_EpName EpDevice_EpVendor
            EpDevice_EpMetadata EpDevice_EpOptions EpDevice_Device GetEpApi AllocatorGetStats
            ValueInfo_GetValueProducer ValueInfo_GetValueNumConsumers ValueInfo_GetValueConsumers
            ValueInfo_GetInitializerValue ValueInfo_GetExternalInitializerInfo
            ValueInfo_IsRequiredGraphInput ValueInfo_IsOptionalGraphInput ValueInfo_IsGraphOutput
            ValueInfo_IsConstantInitializer ValueInfo_IsFromOuterScope Graph_GetName
            Graph_GetModelPath Graph_GetOnnxIRVersion Graph_GetNumOperatorSets Graph_GetOperatorSets
            Graph_GetNumInputs Graph_GetInputs Graph_GetNumOutputs Graph_GetOutputs
            Graph_GetNumInitializers Graph_GetInitializers Graph_GetNumNodes Graph_GetNodes
            Graph_GetParentNode Graph_GetGraphView Node_GetId Node_GetName Node_GetOperatorType
            Node_GetDomain Node_GetSinceVersion Node_GetNumInputs Node_GetInputs Node_GetNumOutputs
            Node_GetOutputs Node_GetNumImplicitInputs Node_GetImplicitInputs Node_GetNumAttributes
            Node_GetAttributes Node_GetAttributeByName OpAttr_GetTensorAttributeAsOrtValue
            OpAttr_GetType OpAttr_GetName Node_GetNumSubgraphs Node_GetSubgraphs Node_GetGraph
            Node_GetEpName ReleaseExternalInitializerInfo ExternalInitializerInfo_GetFilePath
            ExternalInitializerInfo_GetFileOffset ExternalInitializerInfo_GetByteSize
            EpDevice_MemoryInfo CreateSharedAllocator ReleaseSharedAllocator
            GetSessionOptionsConfigEntries SessionGetEpDeviceForInputs CreateSyncStreamForEpDevice
            SyncStream_GetHandle ReleaseSyncStream CopyTensors Graph_GetModelMetadata
            GetModelCompatibilityForEpDevices CreateExternalInitializerInfo
            KernelInfo_GetConfigEntries KernelInfo_GetOperatorDomain KernelInfo_GetOperatorType
            KernelInfo_GetOperatorSinceVersion GetInteropApi SessionGetEpDeviceForOutputs
            GetNumHardwareDevices GetHardwareDevices GetHardwareDeviceEpIncompatibilityDetails
            DeviceEpIncompatibilityDetails_GetReasonsBitmask DeviceEpIncompatibilityDetails_GetNotes
            DeviceEpIncompatibilityDetails_GetErrorCode ReleaseDeviceEpIncompatibilityDetails
            GetCompatibilityInfoFromModel GetCompatibilityInfoFromModelBytes
            Session_GetEpGraphAssignmentInfo EpAssignedSubgraph_GetEpName
            EpAssignedSubgraph_GetNodes EpAssignedNode_GetName EpAssignedNode_GetDomain
            EpAssignedNode_GetOperatorType RunOptionsSetSyncStream RunOptionsEnableProfiling
            RunOptionsDisableProfiling KernelInfoGetAttributeArray_string
            SetPerSessionThreadPoolCallbacks SessionReleaseCapturedGraph GetExperimentalFunction
            KernelContext_GetSyncStream SessionOptionsSetWeightlessSourceModelBuffer
            KernelContext_GetPreallocatedOutput SessionOptionsSetEpContextDataReadFunc
            GetModelPackageApi
        }
    }
}
