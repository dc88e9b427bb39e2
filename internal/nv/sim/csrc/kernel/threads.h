// A thread's place in the grid, and its ways of meeting the others.
// One thread runs at a time and yields only at a meeting, so every access is atomic and ordered.
#pragma once

extern "C" {
#pragma GCC visibility push(default)
extern const uint3 threadIdx, blockIdx;
extern const dim3 blockDim, gridDim;
extern const int kiln_sim_lane;
#pragma GCC visibility pop
}
constexpr int warpSize = 32;

inline void __trap() { kiln_sim_trap(719, "trap"); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
inline void __nanosleep(unsigned) {}
inline long long clock64() { return __builtin_ia32_rdtsc(); }

inline void __syncthreads() { kiln_sim_meet_block(0); }
inline int __syncthreads_count(int vote) { return kiln_sim_meet_block(vote); }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return !__syncthreads_or(!vote); }

inline void __syncwarp(unsigned mask = ~0u) { kiln_sim_meet_warp(mask, 0, 0); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return kiln_sim_meet_warp(mask, vote != 0, 0).ballot; }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return !__any_sync(mask, !vote); }

namespace kiln_sim {

// Same keeps an argument out of template deduction, so that it converts as for an overload.
template <class T> struct Identity { using type = T; };
template <class T> using Same = typename Identity<T>::type;

template <class T> T shuffle(unsigned mask, T value, int source_lane) {
  union { unsigned long long bits; T value; } lane = {0};
  lane.value = value;
  lane.bits = kiln_sim_meet_warp(mask, lane.bits, source_lane).value;
  return lane.value;
}

template <class T> T exchange(T* p, Same<T> value) {
  T old = *p;
  *p = value;
  return old;
}

}  // namespace kiln_sim

template <class T> auto __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  return kiln_sim::shuffle(mask, +value, (kiln_sim_lane & -width) | (lane & (width - 1)));
}
template <class T> auto __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  int lane = kiln_sim_lane, source = lane ^ (bits & 31);
  return kiln_sim::shuffle(mask, +value, source > (lane | (width - 1)) ? lane : source);
}
template <class T> auto __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  int lane = kiln_sim_lane, source = lane + (delta & 31);
  return kiln_sim::shuffle(mask, +value, source > (lane | (width - 1)) ? lane : source);
}
template <class T> auto __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  int lane = kiln_sim_lane, source = lane - (delta & 31);
  return kiln_sim::shuffle(mask, +value, source < (lane & -width) ? lane : source);
}

#define KILN_ATOMIC(name, result) \
  template <class T> T name(T* p, kiln_sim::Same<T> v) { return kiln_sim::exchange(p, result); }
KILN_ATOMIC(atomicAdd, *p + v)
KILN_ATOMIC(atomicSub, *p - v)
KILN_ATOMIC(atomicExch, v)
KILN_ATOMIC(atomicMin, min(*p, v))
KILN_ATOMIC(atomicMax, max(*p, v))
KILN_ATOMIC(atomicAnd, *p & v)
KILN_ATOMIC(atomicOr, *p | v)
KILN_ATOMIC(atomicXor, *p ^ v)
KILN_ATOMIC(atomicInc, *p >= v ? 0 : *p + 1)
KILN_ATOMIC(atomicDec, *p == 0 || *p > v ? v : *p - 1)
#undef KILN_ATOMIC
template <class T> T atomicCAS(T* p, kiln_sim::Same<T> expected, kiln_sim::Same<T> v) {
  return kiln_sim::exchange(p, *p == expected ? v : *p);
}

template <class T> T __ldg(const T* p) { return *p; }
template <class T> void __stcs(T* p, kiln_sim::Same<T> v) { *p = v; }
#define __ldca __ldg
#define __ldcg __ldg
#define __ldcs __ldg
#define __ldcv __ldg
#define __ldlu __ldg
#define __stcg __stcs
#define __stwb __stcs
#define __stwt __stcs
