// cuDNN's handles and errors.

#include <cstdio>
#include <utility>

#include "dnn.h"

namespace sim {

extern "C" {

size_t cudnnGetVersion() { return 91700; }

size_t cudnnGetCudartVersion() { return built_for_cuda(&kDnnBadParam); }

const char* cudnnGetErrorString(int status) {
  switch (-status) {
    case 0: return "CUDNN_STATUS_SUCCESS";
    case kDnnNotInitialized: return "CUDNN_STATUS_NOT_INITIALIZED";
    case kDnnBadParam: return "CUDNN_STATUS_BAD_PARAM";
    case kDnnNotSupported: return "CUDNN_STATUS_NOT_SUPPORTED";
    case kDnnExecutionFailed: return "CUDNN_STATUS_EXECUTION_FAILED";
  }
  return nullptr;
}

void cudnnGetLastErrorString(char* message, size_t size) {
  std::snprintf(message, size, "%s", std::exchange(last_error, ""));
}

int cudnnCreate(Handle* handle) {
  return serve_dnn(kDnnNotInitialized, [&] {
    forbid_in_capture();
    require(!fails_at("create"), kDnnNotInitialized, "it cannot start on this GPU");
    *handle = sessions.add(std::make_shared<Session>());
  });
}

int cudnnDestroy(Handle handle) {
  return serve_dnn(kDnnBadParam, [&] {
    synchronize_device(*sessions.get(handle)->device);
    sessions.erase(handle);
  });
}

int cudnnSetStream(Handle handle, Handle stream) {
  return serve_dnn(kDnnBadParam, [&] {
    sessions.get(handle)->require_current();
    sessions.get(handle)->stream = stream;
  });
}

int cudnnGetStream(Handle handle, Handle* stream) {
  return serve_dnn(kDnnBadParam, [&] { *stream = sessions.get(handle)->stream; });
}

}  // extern "C"
}  // namespace sim
