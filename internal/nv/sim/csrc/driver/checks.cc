// The calls that g++'s sanitizers put before a kernel's accesses. A bad access never happens:
// it ends the kernel with a sticky error, so no signal is raised.

#include <algorithm>
#include <cstdio>

#include "kernel.h"

namespace sim {
namespace {

constexpr int kRecent = 8;

const Device* kernel_device;
std::vector<Allocation>& own_ranges = *new std::vector<Allocation>;
Allocation recent[kRecent];  // Where the kernel has been lately.
unsigned recent_count;

struct Place {
  const char* file;
  unsigned line, column;
};

template <class... Args> [[noreturn]] void trap(int status, const char* format, Args... args) {
  char why[512];
  std::snprintf(why, sizeof why, format, args...);
  kiln_sim_trap(status, why);
}

__attribute__((noinline)) void check_slowly(uintptr_t address, size_t n, const char* verb) {
  auto mine =
      std::find_if(own_ranges.begin(), own_ranges.end(), [&](const Allocation& a) { return a.holds(address, n); });
  const Allocation* a = mine != own_ranges.end() ? &*mine : allocation_before(address);
  if (!a || address - a->start > a->size + (1 << 20))
    trap(kIllegalAddress, "%s %zu bytes at %#zx, far from any allocation", verb, n, address);
  if (!a->holds(address, n))
    trap(kIllegalAddress, "%s %zu bytes at offset %zu of an allocation of %zu", verb, n, address - a->start, a->size);
  if (a->device && a->device != kernel_device && !a->host)
    trap(kIllegalAddress, "%s the memory of another device", verb);
  recent[recent_count++ % kRecent] = *a;
}

inline void check(uintptr_t address, size_t n, const char* verb) {
  for (const Allocation& a : recent) {
    if (a.holds(address, n)) return;
  }
  check_slowly(address, n, verb);
}

}  // namespace

void set_reach(const Launch& launch, std::initializer_list<Allocation> own_memory) {
  kernel_device = launch.module->device;
  own_ranges = own_memory;
  std::fill_n(recent, kRecent, Allocation{});
  recent_count = 0;
}

}  // namespace sim

using namespace sim;

extern "C" {

#define ACCESSES(n)                                                    \
  void __asan_load##n##_noabort(uintptr_t p) { check(p, n, "reads"); } \
  void __asan_store##n##_noabort(uintptr_t p) { check(p, n, "writes"); }
ACCESSES(1) ACCESSES(2) ACCESSES(4) ACCESSES(8) ACCESSES(16)

void __asan_loadN_noabort(uintptr_t p, size_t n) { check(p, n, "reads"); }
void __asan_storeN_noabort(uintptr_t p, size_t n) { check(p, n, "writes"); }
void __asan_handle_no_return() {}

void __ubsan_handle_type_mismatch_v1(const Place* at, uintptr_t p) {
  trap(kMisalignedAddress, "%s(%u): misaligned access at %#zx", at->file, at->line, p);
}

void __ubsan_handle_out_of_bounds(const Place* at) {
  trap(kIllegalAddress, "%s(%u): index outside its array", at->file, at->line);
}

// A GPU would go on with an arbitrary quotient, but this processor would kill the process.
void __ubsan_handle_divrem_overflow(const Place* at) {
  trap(kLaunchFailed, "%s(%u): integer division by zero", at->file, at->line);
}

}  // extern "C"
