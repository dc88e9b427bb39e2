// CUDA's integer intrinsics, and its conversions by value and by bit pattern.
#pragma once

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int hi, int lo) { return __longlong_as_double((long long)hi << 32 | unsigned(lo)); }

// Conversions to integers saturate.
inline int __double2int_rz(double x) { return x != x ? 1 << 31 : int(max(min(x, 0x1p31 - 1), -0x1p31)); }
inline long long __double2ll_rz(double x) { return x >= 0x1p63 ? ~0ull >> 1 : x > -0x1p63 ? (long long)x : 1ull << 63; }
inline int __float2int_rz(float x) { return x != x ? 0 : __double2int_rz(x); }
inline int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
inline int __float2int_rd(float x) { return __float2int_rz(floorf(x)); }
inline int __float2int_ru(float x) { return __float2int_rz(ceilf(x)); }
inline unsigned __float2uint_rz(float x) { return x > 0 ? unsigned(min(x, 0x1p32 - 1)) : 0; }
inline long long __float2ll_rz(float x) { return __double2ll_rz(x); }
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline float __ll2float_rn(long long x) { return x; }
inline float __double2float_rn(double x) { return x; }
inline float __double2float_rz(double x) {
  float nearest = x;
  return fabsf(nearest) > fabs(x) ? nextafterf(nearest, 0) : nearest;
}

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline int __popcll(unsigned long long x) {
  int n = 0;
  for (; x; x &= x - 1) n++;
  return n;
}
inline int __popc(unsigned x) { return __popcll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned __byte_perm(unsigned lo, unsigned hi, unsigned pick) {
  unsigned long long bytes = (unsigned long long)hi << 32 | lo;
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= unsigned(bytes >> (pick >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return result;
}
