// NVML, which sees every device whatever CUDA_VISIBLE_DEVICES says.

#include <cstdio>

#include "../driver/core.h"

namespace sim {
namespace {

constexpr int kMlNotFound = -6, kMlUnknown = 999;

}  // namespace

extern "C" {

int nvmlInit_v2() { return serve_library(kMlUnknown, installed_devices); }

const char* nvmlErrorString(int status) {
  return status == 0 ? "Success" : status == -kMlNotFound ? "Not Found" : "Unknown Error";
}

int nvmlSystemGetDriverVersion(char* version, unsigned size) {
  std::snprintf(version, size, "%d.0.0", setting("KILN_SIM_DRIVER", 13000) < 13000 ? 525 : 580);
  return 0;
}

int nvmlDeviceGetHandleByUUID(const char* uuid, Device** device) {
  return serve_library(kMlUnknown, [&] {
    for (Device& d : installed_devices()) {
      if (d.uuid() == uuid) return void(*device = &d);
    }
    throw Refusal{kMlNotFound, "no device has that UUID"};
  });
}

int nvmlDeviceGetMemoryInfo(const Device* device, size_t total_free_used[3]) {
  return serve_library(kMlUnknown, [&] {
    total_free_used[0] = device->memory;
    total_free_used[1] = device->free;
    total_free_used[2] = device->memory - device->free;
  });
}

}  // extern "C"
}  // namespace sim
