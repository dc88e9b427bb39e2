// CUDA's math functions, on the C library's. The fast, approximate ones are exact here.
#pragma once

#define KILN_MATH1(name)                                                       \
  extern "C" { double name(double) noexcept; float name##f(float) noexcept; } \
  inline float name(float x) { return name##f(x); }
#define KILN_MATH2(name)                                                                      \
  extern "C" { double name(double, double) noexcept; float name##f(float, float) noexcept; } \
  inline float name(float x, float y) { return name##f(x, y); }
#define KILN_DERIVED(name, value)                           \
  inline double name(double x) { return value; }            \
  inline float name##f(float x) { return name(double(x)); } \
  inline float name(float x) { return name##f(x); }

KILN_MATH1(exp) KILN_MATH1(exp2) KILN_MATH1(exp10) KILN_MATH1(expm1)
KILN_MATH1(log) KILN_MATH1(log2) KILN_MATH1(log10) KILN_MATH1(log1p)
KILN_MATH1(sin) KILN_MATH1(cos) KILN_MATH1(tan) KILN_MATH1(asin) KILN_MATH1(acos) KILN_MATH1(atan)
KILN_MATH1(sinh) KILN_MATH1(cosh) KILN_MATH1(tanh) KILN_MATH1(asinh) KILN_MATH1(acosh) KILN_MATH1(atanh)
KILN_MATH1(erf) KILN_MATH1(erfc) KILN_MATH1(lgamma) KILN_MATH1(tgamma) KILN_MATH1(sqrt) KILN_MATH1(cbrt)
KILN_MATH1(fabs) KILN_MATH1(floor) KILN_MATH1(ceil) KILN_MATH1(trunc)
KILN_MATH1(round) KILN_MATH1(rint) KILN_MATH1(nearbyint)
KILN_MATH2(pow) KILN_MATH2(fmod) KILN_MATH2(remainder) KILN_MATH2(fmax) KILN_MATH2(fmin)
KILN_MATH2(atan2) KILN_MATH2(hypot) KILN_MATH2(copysign) KILN_MATH2(nextafter)

extern "C" {
double fma(double, double, double) noexcept;
float fmaf(float, float, float) noexcept;
double ldexp(double, int) noexcept;
float ldexpf(float, int) noexcept;
double frexp(double, int*) noexcept;
float frexpf(float, int*) noexcept;
void sincos(double, double*, double*) noexcept;
void sincosf(float, float*, float*) noexcept;
double nan(const char*) noexcept;
float nanf(const char*) noexcept;
int abs(int) noexcept;
long long llabs(long long) noexcept;
}
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }
inline long long abs(long long x) { return llabs(x); }
inline long abs(long x) { return llabs(x); }
inline float abs(float x) { return fabsf(x); }
inline double abs(double x) { return fabs(x); }

KILN_DERIVED(rsqrt, 1 / sqrt(x))
KILN_DERIVED(sinpi, x == rint(x) ? 0 * x : sin(3.14159265358979323846 * remainder(x, 2.0)))
KILN_DERIVED(cospi, sinpi(0.5 - fabs(remainder(x, 2.0))))
KILN_DERIVED(normcdf, erfc(-0.70710678118654752440 * x) / 2)
#undef KILN_MATH1
#undef KILN_MATH2
#undef KILN_DERIVED

inline void sincospif(float x, float* s, float* c) { *s = sinpif(x), *c = cospif(x); }
inline void sincospi(double x, double* s, double* c) { *s = sinpi(x), *c = cospi(x); }

template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }

// Like fmin and fmax, these prefer a number to a NaN.
template <class A, class B> auto min(A a, B b) -> decltype(a + b) { return b < a || a != a ? b : a; }
template <class A, class B> auto max(A a, B b) -> decltype(a + b) { return b > a || a != a ? b : a; }

#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf sincosf
#define __powf powf
#define __fsqrt_rn sqrtf
#define __frsqrt_rn rsqrtf
#define __fmaf_rn fmaf
#define __fdiv_rn fdividef
inline float fdividef(float x, float y) { return x / y; }
inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126f ? x * (0 / y) : x / y; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline double __dadd_rn(double x, double y) { return x + y; }
inline double __dmul_rn(double x, double y) { return x * y; }
inline float __saturatef(float x) { return x > 0 ? x < 1 ? x : 1 : 0; }
