// cuDNN's handles, which are all of it that kiln binds.

#include "../driver/core.h"

namespace sim {
namespace {

constexpr int kDnnNotInitialized = 1001, kDnnBadParam = 2000;

Table<Owned>& handles = *new Table<Owned>;

}  // namespace

extern "C" {

size_t cudnnGetVersion() { return 91700; }

const char* cudnnGetErrorString(int status) {
  switch (status) {
    case 0: return "CUDNN_STATUS_SUCCESS";
    case kDnnNotInitialized: return "CUDNN_STATUS_NOT_INITIALIZED";
    case kDnnBadParam: return "CUDNN_STATUS_BAD_PARAM";
  }
  return nullptr;
}

int cudnnCreate(Handle* handle) {
  return serve_library(kDnnNotInitialized, [&] {
    forbid_in_capture();
    *handle = handles.add(std::make_shared<Owned>());
  });
}

int cudnnDestroy(Handle handle) {
  return serve_library(kDnnBadParam, [&] {
    synchronize_device(*handles.get(handle)->device);
    handles.erase(handle);
  });
}

int cudnnSetStream(Handle handle, Handle) {
  return serve_library(kDnnBadParam, [&] { handles.get(handle)->require_current(); });
}

}  // extern "C"
}  // namespace sim
