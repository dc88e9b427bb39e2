// Devices and their primary contexts.

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "core.h"

namespace sim {
namespace {

bool initialized;
std::vector<Device*>& visible = *new std::vector<Device*>;
thread_local Handle current_context;

std::vector<std::string> fields(const std::string& text, char separator) {
  std::vector<std::string> parts(1);
  for (char c : text) c == separator ? void(parts.emplace_back()) : parts.back().push_back(c);
  return parts;
}

Device parse_device(const std::string& description) {
  Device d;
  size_t free = SIZE_MAX;
  for (const std::string& field : fields(description, ',')) {
    const char* f = field.c_str();
    if (field.starts_with("name=")) {
      d.name = field.substr(5);
    } else if (field == "busy" || field == "broken") {
      (field == "busy" ? d.busy : d.broken) = true;
    } else if (!field.empty() && !std::sscanf(f, "memory=%zu", &d.memory) && !std::sscanf(f, "free=%zu", &free) &&
               !std::sscanf(f, "sm=%d", &d.arch) && !std::sscanf(f, "multiprocessors=%d", &d.multiprocessors) &&
               !std::sscanf(f, "mig=%d", &d.card)) {
      std::fprintf(stderr, "simulated GPU: KILN_SIM_DEVICES has the unknown field \"%s\"\n", f);
      throw Refusal{kInvalidValue, "KILN_SIM_DEVICES is malformed"};
    }
  }
  d.free = std::min(free, d.memory);
  return d;
}

// find_visible follows CUDA_VISIBLE_DEVICES: indexes or starts of UUIDs, up to the first that names no device.
std::vector<Device*> find_visible() {
  std::vector<Device*> found;
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!list) {
    for (Device& d : installed_devices()) found.push_back(&d);
    return found;
  }
  for (const std::string& entry : fields(list, ',')) {
    std::vector<Device*> matches;
    for (Device& d : installed_devices()) {
      if (entry == std::to_string(d.index) || (entry.size() > 4 && d.uuid().starts_with(entry)))
        matches.push_back(&d);
    }
    if (matches.size() != 1) break;
    require(!std::count(found.begin(), found.end(), matches[0]), kInvalidDevice,
            "CUDA_VISIBLE_DEVICES repeats a device");
    found.push_back(matches[0]);
  }
  return found;
}

void require_initialized() { require(initialized, kNotInitialized, "cuInit has not succeeded"); }

Device& visible_device(int ordinal) {
  require_initialized();
  require(size_t(ordinal) < visible.size(), kInvalidDevice, "no such device");
  return *visible[ordinal];
}

int attribute(const Device& d, int which) {
  switch (which) {
    case 16: return d.multiprocessors;
    case 20: return d.busy ? 3 : 0;  // The compute mode: exclusive, or shared.
    case 38: return 1 << 20;         // The size of the L2 cache.
    case 75: return d.arch / 10;
    case 76: return d.arch % 10;
    case 97: return d.max_shared_bytes();
  }
  throw Refusal{kInvalidValue, "the attribute is not simulated"};
}

}  // namespace

void Device::uuid(unsigned char bytes[16]) const {
  uint64_t words[2] = {mix(index + 1), mix(~index)};
  std::memcpy(bytes, words, sizeof words);
}

std::string Device::uuid() const {
  unsigned char bytes[16];
  uuid(bytes);
  std::string text = mig() ? "MIG" : "GPU";
  for (int i = 0; i < 16; i++) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += "0123456789abcdef"[bytes[i] >> 4];
    text += "0123456789abcdef"[bytes[i] & 15];
  }
  return text;
}

std::vector<Device>& installed_devices() {
  static std::vector<Device>& devices = *[] {
    auto list = std::make_unique<std::vector<Device>>();
    const char* text = std::getenv("KILN_SIM_DEVICES");
    if (text && !std::strcmp(text, "none")) return list.release();
    for (const std::string& description : fields(text ? text : "", ';')) {
      list->push_back(parse_device(description));
      list->back().index = list->size() - 1;
    }
    return list.release();
  }();
  return devices;
}

Device& device_of_context(Handle context) {
  require_initialized();
  for (Device* d : visible) {
    if (d->context == context) return *d;
  }
  throw Refusal{kInvalidContext, context ? "no such context" : "no context is current on this thread"};
}

Device& current() {
  Device& d = device_of_context(current_context);
  require(d.retained, kContextIsDestroyed, "the context was released");
  require_no_fault();
  return d;
}

extern "C" {

int cuInit(unsigned) {
  return serve([&] {
    if (!initialized) visible = find_visible();
    initialized = !visible.empty();
    require(initialized, kNoDevice, "no device is visible");
  });
}

int cuDriverGetVersion(int* version) {
  *version = setting("KILN_SIM_DRIVER", 13000);
  return 0;
}

int cuDeviceGetCount(int* count) {
  return serve([&] {
    require_initialized();
    *count = visible.size();
  });
}

int cuDeviceGet(int* device, int ordinal) {
  return serve([&] {
    visible_device(ordinal);
    *device = ordinal;
  });
}

int cuDeviceGetName(char* name, int size, int device) {
  return serve([&] { std::snprintf(name, size, "%s", visible_device(device).name.c_str()); });
}

int cuDeviceGetUuid_v2(unsigned char* uuid, int device) {
  return serve([&] { visible_device(device).uuid(uuid); });
}

// The first version gives a MIG instance the UUID of its card.
int cuDeviceGetUuid(unsigned char* uuid, int device) {
  return serve([&] {
    Device card;
    card.index = visible_device(device).bus();
    card.uuid(uuid);
  });
}

int cuDeviceGetPCIBusId(char* id, int size, int device) {
  return serve([&] { std::snprintf(id, size, "0000:%02X:00.0", visible_device(device).bus()); });
}

int cuDeviceGetAttribute(int* value, int which, int device) {
  return serve([&] { *value = attribute(visible_device(device), which); });
}

int cuDeviceTotalMem_v2(size_t* size, int device) {
  return serve([&] { *size = visible_device(device).memory; });
}

int cuDevicePrimaryCtxRetain(Handle* context, int device) {
  return serve([&] {
    Device& d = visible_device(device);
    require_no_fault();
    require(!d.busy, kDeviceUnavailable, "another process has the device to itself");
    require(!d.broken, kEccUncorrectable, "the device is broken");
    require(d.retained || d.free, kOutOfMemory, "no memory is left for a context");
    d.retained++;
    *context = d.context;
  });
}

int cuDevicePrimaryCtxRelease_v2(int device) {
  return serve([&] {
    Device& d = visible_device(device);
    require(d.retained, kInvalidContext, "the context is not retained");
    if (--d.retained) return;
    forget_work(d);
    forget_modules(d);
    forget_memory(d);
  });
}

int cuCtxSetCurrent(Handle context) {
  return serve([&] { current_context = context ? device_of_context(context).context : 0; });
}

int cuCtxGetCurrent(Handle* context) {
  *context = current_context;
  return 0;
}

int cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return serve([&] {
    current();
    *least = 0;
    *greatest = -5;
  });
}

}  // extern "C"
}  // namespace sim
