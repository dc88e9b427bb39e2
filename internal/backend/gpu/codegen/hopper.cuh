
// The copy engine, its barriers, and wgmma, for sm_90a. Operands lie in shared memory in boxes of 64 by 64 elements of
// 16 bits, whose lines of 128 bytes are swizzled.

#ifndef __CUDA_ARCH__
#error the simulator has no wgmma
#endif

struct __align__(64) TensorMap { u64 words[16]; };
enum { Box = 8192 }; // bytes

extern __shared__ __align__(1024) u8 ring[];

constexpr float Log2E = 1.44269504089f;
DEV float minusInfinity() { return __uint_as_float(0xff800000u); }
DEV float power(float x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

DEV u32 sharedAddress(const void* p) { return (u32)__cvta_generic_to_shared(p); }

// elected is true in one lane of a warp. Unlike a test of the lane, it spares each copy a loop over those that pass.
DEV bool elected() {
  u32 is;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(is));
  return is;
}

DEV void initBarrier(u32 barrier, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count));
}
DEV void publishBarriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
DEV void arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }

// expect arrives, and has the barrier wait for so many bytes of copies too.
DEV void expect(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

DEV void await(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }"
               ::"r"(barrier), "r"(parity) : "memory");
}

// passed tells whether await would return at once.
DEV bool passed(u32 barrier, u32 parity) {
  u32 has;
  asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
               : "=r"(has) : "r"(barrier), "r"(parity) : "memory");
  return has;
}

// A Cursor goes round a ring of N slots. Its parity is that of the barriers' phase.
template <int N> struct Cursor {
  int slot = 0, parity = 0;
  DEV void advance() { if (++slot == N) slot = 0, parity ^= 1; }
};

// swizzled returns where a box has 16 bytes of a row.
DEV u32 swizzled(int row, int place) { return row * 128 + (place ^ row % 8) * 16; }

// describe returns wgmma's descriptor of 16 elements along K, from one of a stage's boxes on. Groups of 8 lines are
// 1024 bytes apart, and where the lines go across K, the next 64 elements are in the next box.
template <bool AlongK> DEV u64 describe(u32 stage, int box, int part) {
  const u32 low = (stage & 0x3ffff) >> 4 | (AlongK ? 1 : Box >> 4) << 16;
  return low + (box * Box + part * (AlongK ? 32 : 2048)) / 16 | (u64)(1024 >> 4) << 32 | 1ull << 62;
}

// Products go between beginProducts and commitProducts. Their sums may be read after awaitProducts and then settle.
DEV void beginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEV void commitProducts() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending> DEV void awaitProducts() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory"); }
template <int N> DEV void settle(float (&sums)[N]) { FOR(i, N) asm volatile("" : "+f"(sums[i])::"memory"); }

DEV void storeMatrices(u32 to, const u32 (&x)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(to), "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]) : "memory");
}
