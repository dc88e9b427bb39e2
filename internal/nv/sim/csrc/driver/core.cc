// Settings, statuses and the sticky fault.

#include "core.h"

#include <dlfcn.h>

#include <cstdarg>
#include <cstdio>

namespace sim {
namespace {

int sticky;

struct Description {
  int status;
  const char *name, *text;
};

constexpr Description kDescriptions[] = {
    {0, "CUDA_SUCCESS", "no error"},
    {kInvalidValue, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {kOutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {kNotInitialized, "CUDA_ERROR_NOT_INITIALIZED", "initialization error"},
    {kDeviceUnavailable, "CUDA_ERROR_DEVICE_UNAVAILABLE", "the device is busy or unavailable"},
    {kNoDevice, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {kInvalidDevice, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {kInvalidImage, "CUDA_ERROR_INVALID_IMAGE", "the kernel image is invalid"},
    {kInvalidContext, "CUDA_ERROR_INVALID_CONTEXT", "invalid device context"},
    {kNoBinaryForGpu, "CUDA_ERROR_NO_BINARY_FOR_GPU", "no kernel image is available for the device"},
    {kEccUncorrectable, "CUDA_ERROR_ECC_UNCORRECTABLE", "uncorrectable ECC error"},
    {kInvalidPtx, "CUDA_ERROR_INVALID_PTX", "the PTX did not compile"},
    {kInvalidHandle, "CUDA_ERROR_INVALID_HANDLE", "invalid resource handle"},
    {kIllegalState, "CUDA_ERROR_ILLEGAL_STATE", "the operation is not possible in this state"},
    {kNotFound, "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
    {kNotReady, "CUDA_ERROR_NOT_READY", "device not ready"},
    {kIllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS", "an illegal memory access was encountered"},
    {kContextIsDestroyed, "CUDA_ERROR_CONTEXT_IS_DESTROYED", "the context is destroyed"},
    {710, "CUDA_ERROR_ASSERT", "device-side assert triggered"},
    {kMisalignedAddress, "CUDA_ERROR_MISALIGNED_ADDRESS", "misaligned address"},
    {kLaunchFailed, "CUDA_ERROR_LAUNCH_FAILED", "unspecified launch failure"},
    {kCaptureUnsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "operation not permitted when stream is capturing"},
    {kCaptureInvalidated, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "an earlier error ruined the capture"},
    {kCaptureMerge, "CUDA_ERROR_STREAM_CAPTURE_MERGE", "the operation would merge two captures"},
    {kCaptureUnmatched, "CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", "the capture did not begin on this stream"},
    {kCaptureUnjoined, "CUDA_ERROR_STREAM_CAPTURE_UNJOINED", "the capture has unjoined work"},
    {kCaptureIsolation, "CUDA_ERROR_STREAM_CAPTURE_ISOLATION", "a dependency on work outside the capture"},
    {kCapturedEvent, "CUDA_ERROR_CAPTURED_EVENT", "the event was last recorded in a capture"},
    {kCaptureWrongThread, "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", "the capture began on another thread"},
};

int describe(int status, const char* Description::*field, const char** out) {
  *out = nullptr;
  for (const Description& d : kDescriptions) {
    if (d.status == status) *out = d.*field;
  }
  return *out ? 0 : kInvalidValue;
}

}  // namespace

std::recursive_mutex lock;

long long setting(const char* name, long long otherwise) {
  const char* value = std::getenv(name);
  return value && *value ? std::atoll(value) : otherwise;
}

int built_for_cuda(const void* address) {
  int version = setting("KILN_SIM_DRIVER", 13000) < 13000 ? 12090 : 13000;
  Dl_info info;
  dladdr(address, &info);
  std::string path = info.dli_fname;
  if (FILE* f = std::fopen((path.substr(0, path.rfind('/')) + "/cuda_version").c_str(), "re")) {
    if (std::fscanf(f, "%d", &version) != 1) version = 0;
    std::fclose(f);
  }
  return version;
}

uint64_t next_random() {
  static uint64_t state = mix(setting("KILN_SIM_SEED", 0));
  return mix(state++);
}

Handle new_handle() {
  static Handle last = 0x1000;
  return last += 16;
}

int report(const char* call, Refusal refusal) {
  static const bool log = setting("KILN_SIM_LOG", 0);
  if (log && refusal.status != kNotReady) std::fprintf(stderr, "simulated GPU: %s: %s\n", call, refusal.why);
  return refusal.status;
}

void fault(int status, const char* format, ...) {
  if (sticky) return;
  sticky = status;
  char text[1024];
  va_list args;
  va_start(args, format);
  std::vsnprintf(text, sizeof text, format, args);
  va_end(args);
  std::fprintf(stderr, "simulated GPU: %s\n", text);
}

bool faulted() { return sticky; }

void require_no_fault() { require(!sticky, sticky, "the device has faulted"); }

extern "C" {

int cuGetErrorName(int status, const char** name) { return describe(status, &Description::name, name); }
int cuGetErrorString(int status, const char** text) { return describe(status, &Description::text, text); }

}  // extern "C"
}  // namespace sim
