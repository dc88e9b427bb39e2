// The simulated driver's state, which the other simulated libraries share. One lock guards all of it.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace sim {

// The values of CUresult.
enum Status {
  kInvalidValue = 1, kOutOfMemory = 2, kNotInitialized = 3, kDeviceUnavailable = 46,
  kNoDevice = 100, kInvalidDevice = 101,
  kInvalidImage = 200, kInvalidContext = 201, kNoBinaryForGpu = 209, kEccUncorrectable = 214, kInvalidPtx = 218,
  kInvalidHandle = 400, kIllegalState = 401, kNotFound = 500, kNotReady = 600,
  kIllegalAddress = 700, kContextIsDestroyed = 709, kMisalignedAddress = 716, kLaunchFailed = 719,
  kCaptureUnsupported = 900, kCaptureInvalidated = 901, kCaptureMerge = 902, kCaptureUnmatched = 903,
  kCaptureUnjoined = 904, kCaptureIsolation = 905, kCapturedEvent = 907, kCaptureWrongThread = 908,
};

// A Refusal is thrown to end a call with a status.
struct Refusal {
  int status;
  const char* why;
};

inline void require(bool ok, int status, const char* why) {
  if (!ok) throw Refusal{status, why};
}

extern std::recursive_mutex lock;

// report returns the status of a refusal, and prints its reason if KILN_SIM_LOG is set.
int report(const char* call, Refusal refusal);

// serve runs the body of an exported function.
template <class Body> int serve(Body body, const char* call = __builtin_FUNCTION()) {
  std::lock_guard held(lock);
  try {
    body();
    return 0;
  } catch (Refusal refusal) {
    return report(call, refusal);
  }
}

// serve_library is like serve, for a library with statuses of its own, which it throws negated.
// Any refusal by the driver becomes the status failed.
template <class Body> int serve_library(int failed, Body body, const char* call = __builtin_FUNCTION()) {
  int status = serve(body, call);
  return status > 0 ? failed : -status;
}

// fault prints what went wrong on the device and makes status sticky. Only the first fault counts.
void fault(int status, const char* format, ...) __attribute__((format(printf, 2, 3)));
bool faulted();
void require_no_fault();

// setting returns the number in an environment variable.
long long setting(const char* name, long long otherwise);

// built_for_cuda returns the CUDA version, as 1000*major + 10*minor, of the library that holds address. That is the
// number in the file cuda_version beside it, or else the newest that the driver runs.
int built_for_cuda(const void* address);

// next_random decides every order that CUDA leaves open. KILN_SIM_SEED seeds it.
uint64_t next_random();

// mix scrambles the bits of x.
inline uint64_t mix(uint64_t x) {
  for (int round = 0; round < 3; round++) x = (x ^ x >> 31) * 0x9e3779b97f4a7c15 + 1;
  return x ^ x >> 32;
}

// Handles are never reused, so a stale one is refused.
using Handle = uintptr_t;
Handle new_handle();

template <class T> struct Table : std::map<Handle, std::shared_ptr<T>> {
  Handle add(std::shared_ptr<T> item) { return this->emplace(new_handle(), std::move(item)).first->first; }
  const std::shared_ptr<T>& get(Handle handle, int status = kInvalidHandle) const {
    auto found = this->find(handle);
    require(found != this->end(), status, "the handle is unknown or was destroyed");
    return found->second;
  }
};

// singleton returns the one T. It is never destroyed, as other threads may be in a call when the process exits.
template <class T> T& singleton() {
  static T& value = *new T;
  return value;
}

// A Device also stands for its primary context, the only kind there is.
struct Device {
  int index = 0;  // Its place before CUDA_VISIBLE_DEVICES.
  std::string name = "Simulated GPU";
  size_t memory = size_t(4) << 30, free = memory;
  int arch = 90, multiprocessors = 4;
  int card = -1;  // For a MIG instance, the number of its card.
  bool busy = false, broken = false;

  Handle context = new_handle();
  int retained = 0;

  unsigned max_shared_bytes() const {
    return (arch == 80 ? 163 : arch < 80 ? 64 : arch < 90 || arch >= 120 ? 99 : 227) << 10;
  }
  bool mig() const { return card >= 0; }
  int bus() const { return mig() ? 128 + card : index; }
  void uuid(unsigned char bytes[16]) const;
  std::string uuid() const;
};

std::vector<Device>& installed_devices();
Device& device_of_context(Handle context);

// current returns the device whose context is current on this thread. It refuses after a fault.
Device& current();

// Owned is the base of what belongs to one context.
struct Owned {
  Device* device = &current();

  void require_current() const {
    require(device == &current(), kInvalidHandle, "the handle belongs to another context");
  }
};

// These drop what a device's context owned.
void forget_work(Device& device);
void forget_memory(Device& device);
void forget_modules(Device& device);

// An Allocation is device memory, or pinned host memory.
struct Allocation {
  uintptr_t start;
  size_t size;
  Device* device;
  bool host;
  size_t charge = 0;  // What it took from the free memory of the device.

  bool holds(uintptr_t address, size_t n) const { return address - start <= size && n <= size - (address - start); }
};

// allocation_before returns the last allocation that starts at or before address, or null.
const Allocation* allocation_before(uintptr_t address);

// allocation_of returns the allocation that holds the n bytes at address, or null.
const Allocation* allocation_of(uintptr_t address, size_t n);

// reachable reports whether device may use those bytes. If not, it faults in the name of user.
bool reachable(const Device& device, uintptr_t address, size_t n, const char* user);

using Work = std::function<void()>;

// enqueue adds work to a stream of the current context, or to the graph that the stream is capturing.
void enqueue(Handle stream, Work work);
bool capturing(Handle stream);
void finish_stream(Handle stream);
void finish_device(Device& device);

// synchronize_device is finish_device as cuCtxSynchronize does it: it ruins every capture on the device.
void synchronize_device(Device& device);

// forbid_in_capture refuses a call that CUDA counts as unsafe while a capture is under way, and ruins the capture.
void forbid_in_capture();

}  // namespace sim
