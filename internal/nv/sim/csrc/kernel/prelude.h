// CUDA C as g++ can compile it. The simulated NVRTC includes this before every program.
// It is parsed for each of them, so it stays small and uses no standard header.
#pragma once

#include "abi.h"

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __CUDACC_VER_MAJOR__ 13
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_assume(condition) ((void)0)
#define NULL __null
#define assert(condition) ((condition) ? (void)0 : kiln_sim_trap(710, "assertion failed: " #condition))
// __global__, __shared__, __noinline__ and __launch_bounds__ are rewritten after preprocessing.

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;

#include "vectors.h"
#include "math.h"
#include "bits.h"
#include "threads.h"

extern "C" {
int printf(const char*, ...);
void* memcpy(void*, const void*, size_t) noexcept;
void* memset(void*, int, size_t) noexcept;
}

namespace kiln_sim {

template <int...> struct Indices {};

// Entry turns a kernel into the fields of a Kernel.
template <auto F> struct Entry;
template <class... P, void (*F)(P...)> struct Entry<F> {
  static constexpr unsigned short shape[][2] = {{sizeof(P), alignof(P)}..., {0, 0}};

  template <int... I>
  __attribute__((no_sanitize("kernel-address", "undefined"))) static void call(void** params, Indices<I...>) {
    F(*static_cast<P*>(params[I])...);
  }
  __attribute__((no_sanitize("kernel-address", "undefined"))) static void run(void** params) {
    call(params, Indices<__integer_pack(int(sizeof...(P)))...>());
  }
};

constexpr int bound(int threads = 1024, int = 0, int = 0) { return threads; }

}  // namespace kiln_sim
