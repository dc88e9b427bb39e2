
// A float32 product of few rows by a weight, in tf32, whose result stays in shared memory for the code that follows.
//
// A block of four warps has 64 rows and P::Columns columns: P::Units neighbouring ones from each gate. The P::Splits
// blocks of a cluster share the inner dimension, each a P::Slice of it, and then share the rows, adding up what the
// others have sent. The weight is fetched while the kernel before this one still runs.

#ifdef __CUDA_ARCH__
#define CLUSTER(n) __cluster_dims__(n, 1, 1)
extern __shared__ uint4 tiles[];

DEV u32 tf32(float x) { u32 y; asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(x)); return y; }

// quad reads elements k to k+3 of a row or column. Those past its end are 0.
template <int K, int Step, bool Wide> DEV float4 quad(const float* line, int k, bool live) {
  if (Wide) return live && k < K ? *(const float4*)(line + k) : make_float4(0, 0, 0, 0);
  float x[4];
  FOR(i, 4) x[i] = live && k + i < K ? line[(k + i) * Step] : 0;
  return make_float4(x[0], x[1], x[2], x[3]);
}

DEV void mma(float (&c)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#else
#define CLUSTER(n)
#endif

template <class P> struct Product {
  enum { Own = 64 / P::Splits, Tiles = P::Columns / 8, Steps = P::Slice / 16, Pitch = P::Columns + 8 };
  const float *a, *w;
  int split, unit, row; // the block's place: its first unit and row

  DEV Product(const float* a, const float* w) : a(a), w(w) {
    const int across = (P::Width + P::Units - 1) / P::Units, tile = blockIdx.x / P::Splits;
    split = blockIdx.x % P::Splits, unit = tile % across * P::Units, row = tile / across * 64;
  }

#ifdef __CUDA_ARCH__
  DEV float* sums() { return (float*)(tiles + Steps * Tiles * 32); }
  DEV u32 arrivals() { return (u32)__cvta_generic_to_shared(sums() + 64 * Pitch); } // an mbarrier

  // fetch lays the block's part of the weight out as the lanes will want it. A lane takes four neighbouring elements
  // where the instruction means every fourth, which is the same sum as long as it does so on both sides.
  DEV void fetch() {
    if (threadIdx.x == 0) {
      const int bytes = max(min(P::Rows - row - split * Own, (int)Own), 0) * P::Splits * P::Columns * 4;
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n"
                   "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;\n"
                   "fence.mbarrier_init.release.cluster;" ::"r"(arrivals()), "r"(bytes) : "memory");
    }
    __syncwarp();
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
    const int lane = threadIdx.x % 32;
    _Pragma("unroll 16") for (int i = 0; i < (Steps * Tiles + 3) / 4; i++) {
      const int part = 4 * i + threadIdx.x / 32, column = part % Tiles * 8 + lane / 4, at = unit + column % P::Units;
      const bool inside = Steps * Tiles % 4 == 0 || part < Steps * Tiles;
      const float4 x = quad<P::K, P::WeightRow, P::WideWeight>(w + (column / P::Units * P::Width + at) * P::WeightColumn,
        split * P::Slice + part / Tiles * 16 + lane % 4 * 4, inside && at < P::Width);
      if (inside) tiles[part * 32 + lane] = make_uint4(tf32(x.x), tf32(x.y), tf32(x.z), tf32(x.w));
    }
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
  }

  DEV void multiply() {
    const int lane = threadIdx.x % 32, first = threadIdx.x / 32 * 16, mine = first + lane / 4, Chunk = P::Chunk;
    float c[Tiles][4] = {};
    for (int from = 0; from < Steps; from += Chunk) {
      float4 x[Chunk][2];
      FOR(j, Chunk) FOR(h, 2) x[j][h] = quad<P::K, 1, P::WideInput>(a + (row + mine + 8 * h) * P::InputRow,
        split * P::Slice + (from + j) * 16 + lane % 4 * 4, P::Rows % 64 == 0 || row + mine + 8 * h < P::Rows);
      __syncthreads(); // for the weight, and here so that all those loads are in flight at once
      if (P::Rows % 64 != 0 && row + first >= P::Rows) continue;
      FOR(j, Chunk) {
        uint4 b[Tiles];
        FOR(n, Tiles) b[n] = tiles[((from + j) * Tiles + n) * 32 + lane];
        FOR(n, Tiles) mma(c[n], tf32(x[j][0].x), tf32(x[j][1].x), tf32(x[j][0].y), tf32(x[j][1].y), b[n].x, b[n].y);
        FOR(n, Tiles) mma(c[n], tf32(x[j][0].z), tf32(x[j][1].z), tf32(x[j][0].w), tf32(x[j][1].w), b[n].z, b[n].w);
      }
    }
    FOR(h, 2) {
      const int r = mine + 8 * h;
      if (row + r >= P::Rows) continue;
      u32 to = (u32)__cvta_generic_to_shared(sums() + (split * Own + r % Own) * Pitch + lane % 4 * 2), count = arrivals();
      asm("mapa.shared::cluster.u32 %0, %0, %2;\nmapa.shared::cluster.u32 %1, %1, %2;" : "+r"(to), "+r"(count) : "r"(r / Own));
      FOR(n, Tiles) asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];"
                                 ::"r"(to + n * 32), "f"(c[n][2 * h]), "f"(c[n][2 * h + 1]), "r"(count) : "memory");
    }
    for (u32 done = 0; !done;) {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                   : "=r"(done) : "r"(arrivals()) : "memory");
    }
  }

  // at returns the result in one of the block's own rows, for a gate and one of its units.
  DEV float at(int r, int gate, int u) {
    const float* part = sums() + r % Own * Pitch + gate * P::Units + u;
    float sum = *part;
    FOR(s, P::Splits - 1) sum += part[(s + 1) * Own * Pitch];
    return sum;
  }
#else
  DEV void fetch() {}
  DEV void multiply() {}
  DEV float at(int r, int gate, int u) {
    float sum = 0;
    if ((r += row + split * Own) >= P::Rows || (u += unit) >= P::Width) return sum;
    for (int k = 0; k < P::K; k++) sum += a[r * P::InputRow + k] * w[k * P::WeightRow + (gate * P::Width + u) * P::WeightColumn];
    return sum;
  }
#endif
};
