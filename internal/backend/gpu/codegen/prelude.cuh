// What every generated kernel starts with. It includes no header, since NVRTC may have none to find.
// Inline PTX has a plain form beside it, for older GPUs and the simulator.

#define DEV __device__ __forceinline__
#define FOR(i, n) _Pragma("unroll") for (int i = 0; i < n; i++)
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define AMPERE
#endif

typedef long long i64;
typedef unsigned long long u64;
typedef unsigned u32;
typedef unsigned short u16;
typedef unsigned char u8;
typedef signed char i8;
struct bf16 { unsigned short bits; };
struct f16 { unsigned short bits; };

// launchNext lets the next kernel start. Called before begin, it has a run of short kernels all start together.
DEV void launchNext() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A kernel may be launched while the one before it still runs. It waits here, before it touches memory.
DEV void begin() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  launchNext();
}

DEV void assume(bool fact) {
#ifdef __CUDA_ARCH__
  __builtin_assume(fact);
#endif
}

// pair rounds two floats to bfloat16, the first into the low half.
DEV u32 pair(float low, float high) {
#ifdef AMPERE
  u32 both;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
#else
  u32 a = __float_as_uint(low), b = __float_as_uint(high);
  a = low != low ? 0x7fff0000u : a + 0x7fffu + (a >> 16 & 1);
  b = high != high ? 0x7fff0000u : b + 0x7fffu + (b >> 16 & 1);
  return a >> 16 | (b & 0xffff0000u);
#endif
}

#ifdef AMPERE
DEV u32 pack(bf16, float low, float high) { return pair(low, high); }
DEV u32 pack(f16, float low, float high) {
  u32 both;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}
#endif

template <class X, class S> DEV void convert(X& to, S from) { to = (X)from; }
DEV void convert(float& to, bf16 from) { to = __uint_as_float((u32)from.bits << 16); }
DEV void convert(bf16& to, float from) { to.bits = (unsigned short)pair(from, 0.f); }

DEV void convert(float& to, f16 from) {
#ifdef __CUDA_ARCH__
  asm("cvt.f32.f16 %0, %1;" : "=f"(to) : "h"(from.bits));
#else
  u32 rest = from.bits & 0x7fffu;
  to = rest >= 0x7c00u ? __uint_as_float(0x7f800000u | rest << 13) : __uint_as_float(rest << 13) * 0x1p112f;
  if (from.bits & 0x8000u) to = -to;
#endif
}

DEV void convert(f16& to, float from) {
#ifdef __CUDA_ARCH__
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(from));
#else
  u32 bits = __float_as_uint(from), rest = bits & 0x7fffffffu;
  u32 half = rest > 0x7f800000u    ? 0x7e00u
             : rest >= 0x47800000u ? 0x7c00u
             : rest < 0x38800000u  ? __float_as_uint(__uint_as_float(rest) + 0.5f) - 0x3f000000u
                                   : (rest - (112u << 23) + 0xfffu + (rest >> 13 & 1)) >> 13;
  to.bits = (unsigned short)((bits >> 16 & 0x8000u) | half);
#endif
}

DEV float round_bf16(float x) { return __uint_as_float(pair(0.f, x)); }
DEV float round_f16(float x) { f16 h; convert(h, x); convert(x, h); return x; }

template <class I, class X> DEV I truncate(X x, I least, I most) {
  return x != x ? 0 : x <= (X)least ? least : x >= (X)most ? most : (I)x;
}

// Neighbouring elements move as one access, of up to 16 bytes.
template <class S, int V> struct alignas(sizeof(S) * V < 16 ? sizeof(S) * V : 16) Pack { S e[V]; };

template <int V, class X, class S> DEV void load(X (&x)[V], const S* from) {
  Pack<S, V> p = *(const Pack<S, V>*)from;
  FOR(l, V) convert(x[l], p.e[l]);
}

template <int V> DEV void load(float (&x)[V], const bf16* from) {
  Pack<u32, V / 2> p = *(const Pack<u32, V / 2>*)from;
  FOR(l, V) x[l] = __uint_as_float(l % 2 ? p.e[l / 2] & 0xffff0000u : p.e[l / 2] << 16);
}

template <int V, class X, class S> DEV void store(S* to, const X (&x)[V]) {
  Pack<S, V> p;
  FOR(l, V) convert(p.e[l], x[l]);
  *(Pack<S, V>*)to = p;
}

template <int V> DEV void store(bf16* to, const float (&x)[V]) {
  Pack<u32, V / 2> p;
  FOR(l, V / 2) p.e[l] = pair(x[2 * l], x[2 * l + 1]);
  *(Pack<u32, V / 2>*)to = p;
}

// copyPack moves a Pack as whole words, where it has any, so that its elements take no register each.
template <class X> DEV void copyPack(X& to, const void* from) {
  if constexpr (sizeof(X) % 4 == 0) *(Pack<u32, sizeof(X) / 4>*)&to = *(const Pack<u32, sizeof(X) / 4>*)from;
  else to = *(const X*)from;
}

// fetchOnce is a load of 16 bytes that no other thread wants. It stays where it is written, however far off its use.
template <class X> DEV void fetchOnce(X& x, const void* from) {
#ifdef __CUDA_ARCH__
  u32* to = (u32*)&x;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "l"(from));
#else
  x = *(const X*)from;
#endif
}

DEV void prefetch(const void* p) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(p));
#endif
}

template <class X> DEV void add_atomically(X* to, X x) { atomicAdd(to, x); }
DEV void add_atomically(i64* to, i64 x) { atomicAdd((u64*)to, (u64)x); }
// One at a time, a warp's four additions would each touch every sector of its 512 bytes.
DEV void add_atomically(float* to, const float (&x)[4]) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1201
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3])
               : "memory");
#else
  FOR(l, 4) atomicAdd(to + l, x[l]);
#endif
}

template <class X> DEV X k_max(X a, X b) { return a > b || a != a ? a : b; }
template <class X> DEV X k_min(X a, X b) { return a < b || a != a ? a : b; }
#ifdef AMPERE
DEV float k_max(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
DEV float k_min(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#endif

template <class I> DEV I k_abs(I a) { return a < 0 ? (I)(0 - (u64)a) : a; }
template <class I> DEV I k_div(I a, I b) { return b == 0 ? 0 : b == -1 ? (I)(0 - (u64)a) : a / b; }
template <class I> DEV I k_rem(I a, I b) { return b == 0 || b == -1 ? 0 : a % b; }
DEV float k_abs(float a) { return fabsf(a); }
DEV float k_div(float a, float b) { return a / b; }
DEV float k_rem(float a, float b) { return fmodf(a, b); }
// k_exp is within a few units in the last place, at a fifth of expf's cost. As a square, it keeps its subnormals.
DEV float k_exp(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 0.7213475204f));
  return x * x;
#else
  return __expf(x);
#endif
}
DEV float k_sigmoid(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %1; add.f32 %0, %0, 1.0; rcp.approx.ftz.f32 %0, %0;" : "=f"(x) : "f"(x * -1.442695041f));
  return x;
#else
  return 1 / (1 + __expf(-x));
#endif
}
DEV double k_abs(double a) { return fabs(a); }
DEV double k_div(double a, double b) { return a / b; }
DEV double k_rem(double a, double b) { return fmod(a, b); }
DEV double k_sigmoid(double x) { return 1 / (1 + exp(-x)); }

DEV void philoxWords(u32 (&out)[4], i64 seed, i64 step, u32 stream, i64 block) {
  u32 c0 = (u32)block, c1 = (u32)(block >> 32) ^ stream << 12, c2 = (u32)step, c3 = (u32)(step >> 32);
  u32 k0 = (u32)seed, k1 = (u32)(seed >> 32);
  FOR(round, 10) {
    u64 a = (u64)0xD2511F53u * c0, b = (u64)0xCD9E8D57u * c2;
    c0 = (u32)(b >> 32) ^ c1 ^ k0, c1 = (u32)b, c2 = (u32)(a >> 32) ^ c3 ^ k1, c3 = (u32)a;
    k0 += 0x9E3779B9u, k1 += 0xBB67AE85u;
  }
  out[0] = c0, out[1] = c1, out[2] = c2, out[3] = c3;
}

// philox gives the uniform values at indexes 4*block to 4*block+3, as ir.Philox does.
DEV void philox(float* out, i64 seed, i64 step, u32 stream, i64 block) {
  u32 words[4];
  philoxWords(words, seed, step, stream, block);
  FOR(i, 4) out[i] = (words[i] >> 8) * 0x1p-24f;
}

DEV float uniform(i64 seed, i64 step, u32 stream, i64 index) {
  float r[4];
  philox(r, seed, step, stream, index >> 2);
  return index & 2 ? (index & 1 ? r[3] : r[2]) : (index & 1 ? r[1] : r[0]);
}

struct Add { template <class X> static DEV X of(X a, X b) { return a + b; } };
struct Mul { template <class X> static DEV X of(X a, X b) { return a * b; } };
struct Maximum { template <class X> static DEV X of(X a, X b) { return k_max(a, b); } };
struct Minimum { template <class X> static DEV X of(X a, X b) { return k_min(a, b); } };

// along combines x over each team of T neighbouring threads, and gives all of them the result.
template <class Op, int T, class X> DEV void along(X (&x)[1], void* shared) {
  FOR(i, 5) if ((1 << i) < T) x[0] = Op::of(x[0], __shfl_xor_sync(~0u, x[0], 1 << i));
  if (T > 32) {
    const int warps = T > 32 ? T / 32 : 1;
    X* part = (X*)shared;
    __syncthreads();
    if (threadIdx.x % 32 == 0) part[threadIdx.x / 32] = x[0];
    __syncthreads();
    x[0] = part[threadIdx.x / T * warps + threadIdx.x % warps];
    FOR(i, 5) if ((1 << i) < warps) x[0] = Op::of(x[0], __shfl_xor_sync(~0u, x[0], 1 << i));
  }
}

// down combines x over the threads that are a multiple of G apart, in a block of B. The first G get the results.
template <class Op, int G, int B, int V, class X> DEV void down(X (&x)[V], void* shared) {
  FOR(i, 5) if ((1 << i) >= G) FOR(l, V) x[l] = Op::of(x[l], __shfl_xor_sync(~0u, x[l], 1 << i));
  const int span = G > 32 ? G : 32;
  if (span < B) {
    X* part = (X*)shared;
    __syncthreads();
    if (threadIdx.x % span < G) FOR(l, V) part[(threadIdx.x / span * V + l) * G + threadIdx.x % span] = x[l];
    __syncthreads();
    if (threadIdx.x < G) FOR(j, B / span - 1) FOR(l, V) x[l] = Op::of(x[l], part[((j + 1) * V + l) * G + threadIdx.x]);
  }
}

// last reports whether this block is the last of some to have written its partial results. It leaves the count at 0.
DEV bool last(u32* count, u32 blocks, void* shared) {
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) *(u32*)shared = atomicInc(count, blocks - 1);
  __syncthreads();
  bool is = *(u32*)shared == blocks - 1;
  __threadfence();
  return is;
}
