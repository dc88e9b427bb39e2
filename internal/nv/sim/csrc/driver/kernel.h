#pragma once

#include "../kernel/abi.h"
#include "core.h"

namespace sim {

struct Dim {
  unsigned x, y, z;

  uint64_t count() const { return uint64_t(x) * y * z; }
  Dim place(uint64_t i) const { return {unsigned(i % x), unsigned(i / x % y), unsigned(i / x / y)}; }
};

// A Module is a shared object from the simulated NVRTC, loaded for one device.
struct Module : Owned {
  int file = -1;
  void* library = nullptr;
  const kiln_sim::Image* image = nullptr;
  uintptr_t start = 0;      // Its constants and __device__ variables lie here,
  size_t size = 0;          // within this many bytes.
  size_t tls_id = 0;        // Its thread-local storage is its static shared memory,
  size_t shared_bytes = 0;  // of this size.
  std::map<std::string, Handle> functions;
  bool unloaded = false;

  ~Module();
};

struct Launch {
  std::shared_ptr<Module> module;
  const kiln_sim::Kernel* kernel;
  Dim grid, block;
  unsigned dynamic_shared_bytes;
  std::vector<std::vector<char>> params;
};

void run_grid(const Launch& launch);

// set_reach tells the access checks which kernel is about to run, and where its stacks and shared memory are.
void set_reach(const Launch& launch, std::initializer_list<Allocation> own_memory);

}  // namespace sim
