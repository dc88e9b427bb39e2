// Device memory and pinned memory, both of them mappings in this process, and the copies between them.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "core.h"

namespace sim {
namespace {

constexpr size_t kGuardBytes = 64 << 10, kPatternBytes = 4 << 20, kMaxPinnedBytes = size_t(16) << 30;

std::map<uintptr_t, Allocation>& allocations = *new std::map<uintptr_t, Allocation>;

void* pointer(uintptr_t address) { return reinterpret_cast<void*>(address); }

size_t charged(size_t size) { return (size + 511) & ~size_t(511); }

// pattern returns a file of 0xFF bytes. Private mappings of it cost nothing until they are written.
int pattern() {
  static int file = [] {
    int fd = memfd_create("kiln-sim-memory", MFD_CLOEXEC);
    std::string ones(kPatternBytes, '\xff');
    require(write(fd, ones.data(), ones.size()) == ssize_t(ones.size()), kOutOfMemory, "the host is out of memory");
    return fd;
  }();
  return file;
}

uintptr_t allocate(size_t size, bool host) {
  Device& d = current();
  forbid_in_capture();
  require(size, kInvalidValue, "the size is zero");
  require(size <= (host ? kMaxPinnedBytes : d.free), kOutOfMemory, "too little memory is free");
  void* start = mmap(nullptr, size + kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(start != MAP_FAILED, kOutOfMemory, "the host is out of memory");
  for (size_t at = 0; at < size; at += kPatternBytes) {
    if (mmap(static_cast<char*>(start) + at, std::min(kPatternBytes, size - at), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, pattern(), 0) == MAP_FAILED) {
      munmap(start, size + kGuardBytes);
      throw Refusal{kOutOfMemory, "the host is out of memory"};
    }
  }
  Allocation a = {uintptr_t(start), size, &d, host, host ? 0 : std::min(charged(size), d.free)};
  d.free -= a.charge;
  allocations[a.start] = a;
  return a.start;
}

void release(Allocation a) {
  a.device->free += a.charge;
  munmap(pointer(a.start), a.size + kGuardBytes);
  allocations.erase(a.start);
}

void free_allocation(uintptr_t address, bool host) {
  Device& d = current();
  forbid_in_capture();
  if (!address) return;
  const Allocation* a = allocation_before(address);
  require(a && a->start == address && a->host == host, kInvalidValue,
          "the address is not the start of such an allocation");
  require(host || a->device == &d, kInvalidContext, "the memory belongs to another context");
  finish_device(*a->device);
  release(*a);
}

// require_memory refuses bytes that are neither pinned nor the device's.
void require_memory(const Device& d, uintptr_t address, size_t n) {
  const Allocation* a = allocation_of(address, n);
  require(a, kInvalidValue, "the bytes are not within one allocation");
  require(a->host || a->device == &d, kInvalidContext, "the memory belongs to another context");
}

// pageable reports whether an address on the host is outside every allocation.
bool pageable(uintptr_t address) {
  require(address, kInvalidValue, "the host address is null");
  const Allocation* a = allocation_of(address, 1);
  require(!a || a->host, kInvalidValue, "the host address is on a device");
  return !a;
}

// copy queues a copy. A null device stands for pageable memory.
void copy(Handle stream, const Device* to, uintptr_t dst, const Device* from, uintptr_t src, size_t n) {
  if (to && n) require_memory(*to, dst, n);
  if (from && n) require_memory(*from, src, n);
  enqueue(stream, [=] {
    if ((to && !reachable(*to, dst, n, "a copy")) || (from && !reachable(*from, src, n, "a copy"))) return;
    // The result of a copy between ranges that overlap is undefined.
    bool overlap = dst != src && dst < src + n && src < dst + n;
    overlap ? std::memset(pointer(dst), 0xff, n) : std::memmove(pointer(dst), pointer(src), n);
  });
  if ((!to || !from) && !capturing(stream)) finish_stream(stream);
}

}  // namespace

const Allocation* allocation_before(uintptr_t address) {
  auto after = allocations.upper_bound(address);
  return after == allocations.begin() ? nullptr : &std::prev(after)->second;
}

const Allocation* allocation_of(uintptr_t address, size_t n) {
  const Allocation* a = allocation_before(address);
  return a && a->holds(address, n) ? a : nullptr;
}

bool reachable(const Device& d, uintptr_t address, size_t n, const char* user) {
  const Allocation* a = allocation_of(address, n);
  if (!n || (a && (a->host || a->device == &d))) return true;
  fault(kIllegalAddress, "%s uses %zu bytes at %#zx, which are not within one allocation of its device", user, n,
        address);
  return false;
}

void forget_memory(Device& d) {
  for (auto [start, a] : std::map(allocations)) {
    if (a.device == &d) release(a);
  }
}

extern "C" {

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  return serve([&] {
    *free = current().free;
    *total = current().memory;
  });
}

int cuMemAlloc_v2(uintptr_t* address, size_t size) {
  return serve([&] { *address = allocate(size, false); });
}

int cuMemHostAlloc(uintptr_t* address, size_t size, unsigned) {
  return serve([&] { *address = allocate(size, true); });
}

int cuMemFree_v2(uintptr_t address) {
  return serve([&] { free_allocation(address, false); });
}

int cuMemFreeHost(uintptr_t address) {
  return serve([&] { free_allocation(address, true); });
}

int cuMemcpyHtoDAsync_v2(uintptr_t dst, uintptr_t src, size_t n, Handle stream) {
  return serve([&] { copy(stream, &current(), dst, n && pageable(src) ? nullptr : &current(), src, n); });
}

int cuMemcpyDtoHAsync_v2(uintptr_t dst, uintptr_t src, size_t n, Handle stream) {
  return serve([&] { copy(stream, n && pageable(dst) ? nullptr : &current(), dst, &current(), src, n); });
}

int cuMemcpyDtoDAsync_v2(uintptr_t dst, uintptr_t src, size_t n, Handle stream) {
  return serve([&] { copy(stream, &current(), dst, &current(), src, n); });
}

int cuMemcpyAsync(uintptr_t dst, uintptr_t src, size_t n, Handle stream) {
  auto owner = [](uintptr_t address) {
    return allocation_of(address, 1) ? allocation_of(address, 1)->device : nullptr;
  };
  return serve([&] { copy(stream, owner(dst), dst, owner(src), src, n); });
}

int cuMemcpyPeerAsync(uintptr_t dst, Handle dst_context, uintptr_t src, Handle src_context, size_t n, Handle stream) {
  return serve([&] { copy(stream, &device_of_context(dst_context), dst, &device_of_context(src_context), src, n); });
}

int cuMemsetD8Async(uintptr_t dst, unsigned char value, size_t n, Handle stream) {
  return serve([&] {
    const Device* d = &current();
    if (n) require_memory(*d, dst, n);
    enqueue(stream, [=] {
      if (reachable(*d, dst, n, "a fill")) std::memset(pointer(dst), value, n);
    });
  });
}

}  // extern "C"
}  // namespace sim
