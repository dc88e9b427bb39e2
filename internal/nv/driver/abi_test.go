package driver

import (
	"slices"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/nvtest"
)

func TestHeader(t *testing.T) {
	var config launchConfig
	var attr launchAttribute
	nvtest.ABI{
		Header: "cuda.h",
		// CUDA 13 renames these. Older drivers lack the first one's new symbol, and the second one's is bound too.
		Functions: slices.DeleteFunc(procs.Names(), func(name string) bool {
			return name == cuEventElapsedTime.Name || name == cuDeviceGetCardUUID.Name
		}),
		Values: map[string]any{
			"CUDA_ERROR_INVALID_VALUE":         ErrInvalidValue,
			"CUDA_ERROR_OUT_OF_MEMORY":         ErrOutOfMemory,
			"CUDA_ERROR_DEVICE_UNAVAILABLE":    ErrDeviceUnavailable,
			"CUDA_ERROR_NO_DEVICE":             ErrNoDevice,
			"CUDA_ERROR_NOT_FOUND":             ErrNotFound,
			"CUDA_ERROR_NOT_READY":             errNotReady,
			"CUDA_ERROR_ILLEGAL_ADDRESS":       errIllegalAddress,
			"CUDA_ERROR_LAUNCH_TIMEOUT":        errLaunchTimeout,
			"CUDA_ERROR_ASSERT":                errAssert,
			"CUDA_ERROR_HARDWARE_STACK_ERROR":  errHardwareStack,
			"CUDA_ERROR_ILLEGAL_INSTRUCTION":   errIllegalInstruction,
			"CUDA_ERROR_MISALIGNED_ADDRESS":    errMisalignedAddress,
			"CUDA_ERROR_INVALID_ADDRESS_SPACE": errInvalidAddressSpace,
			"CUDA_ERROR_INVALID_PC":            errInvalidPC,
			"CUDA_ERROR_LAUNCH_FAILED":         errLaunchFailed,
			"CUDA_ERROR_MPS_CLIENT_TERMINATED": errMPSClientTerminated,
			"CUDA_ERROR_EXTERNAL_DEVICE":       errExternalDevice,

			"CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT":              MultiprocessorCount,
			"CU_DEVICE_ATTRIBUTE_COMPUTE_MODE":                      ComputeMode,
			"CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE":                     L2CacheSize,
			"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR":          ComputeCapabilityMajor,
			"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR":          ComputeCapabilityMinor,
			"CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": MaxSharedMemoryPerBlockOptin,

			"CU_COMPUTEMODE_PROHIBITED":           ModeProhibited,
			"CU_COMPUTEMODE_EXCLUSIVE_PROCESS":    ModeExclusiveProcess,
			"CU_MEMHOSTALLOC_PORTABLE":            hostAllocPortable,
			"CU_STREAM_NON_BLOCKING":              streamNonBlocking,
			"CU_EVENT_DISABLE_TIMING":             eventDisableTiming,
			"CU_STREAM_CAPTURE_MODE_THREAD_LOCAL": captureThreadLocal,
			"CU_STREAM_CAPTURE_MODE_RELAXED":      captureRelaxed,
			"CU_JIT_ERROR_LOG_BUFFER":             jitErrorLogBuffer,
			"CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES":  jitErrorLogBufferSize,

			"CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY":         instantiateNodePriority,
			"CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK":               funcMaxThreadsPerBlock,
			"CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES":       funcMaxDynamicShared,
			"CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION": attrProgrammaticSerialization,

			"sizeof(CUdevice)":                         unsafe.Sizeof(Device(0)),
			"sizeof(CUdeviceptr)":                      unsafe.Sizeof(uintptr(0)),
			"sizeof(CUuuid)":                           16,
			"sizeof(CUjit_option)":                     4,
			"sizeof(CUstreamCaptureMode)":              4,
			"sizeof(CUlaunchConfig)":                   unsafe.Sizeof(config),
			"offsetof(CUlaunchConfig, gridDimX)":       unsafe.Offsetof(config.grid),
			"offsetof(CUlaunchConfig, blockDimX)":      unsafe.Offsetof(config.block),
			"offsetof(CUlaunchConfig, sharedMemBytes)": unsafe.Offsetof(config.shared),
			"offsetof(CUlaunchConfig, hStream)":        unsafe.Offsetof(config.stream),
			"offsetof(CUlaunchConfig, attrs)":          unsafe.Offsetof(config.attrs),
			"offsetof(CUlaunchConfig, numAttrs)":       unsafe.Offsetof(config.numAttrs),
			"sizeof(CUlaunchAttribute)":                unsafe.Sizeof(attr),
			"offsetof(CUlaunchAttribute, id)":          unsafe.Offsetof(attr.id),

			"offsetof(CUlaunchAttribute, value.programmaticStreamSerializationAllowed)": unsafe.Offsetof(attr.value),
		},
		Since13: map[string]any{
			"CUDA_ERROR_CONTAINED":          errContained,
			"CUDA_ERROR_TENSOR_MEMORY_LEAK": errTensorMemoryLeak,
		},
	}.Check(t)
}
