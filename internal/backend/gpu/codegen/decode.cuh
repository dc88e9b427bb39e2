
// Attention of a few queries to many keys, as when decoding. It reads no key that the bias hides.
//
// The queries of all the heads that share a group's keys are the 16 rows of an mma. Keys go in chunks of 32, which are
// dealt out to the warps of P::Splits blocks in turn, so that all have a share of whatever part is filled. A lane loads
// 16 neighbouring bytes where the instruction means others, which gives the same sums in another order.

#ifndef __CUDA_ARCH__
#error the simulator has no mma
#endif

#define MMA(T) \
  DEV void mma(T, float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) { \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." #T "." #T ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1)); \
  }
MMA(bf16)
MMA(f16)

template <class P> struct Decode {
  typedef typename P::Element E;
  typedef Pack<u32, 4> Words;
  enum {
    Rows = P::Heads / P::Groups * P::Queries, Halves = Rows > 8 ? 2 : 1, D = P::Width, Warps = P::Warps,
    Turns = ((P::Keys + 31) / 32 + Warps * P::Splits - 1) / (Warps * P::Splits),
    Pitch = D + 2, // a row of partial results ends with its peak score and its sum of weights
  };
  const int split = blockIdx.x % P::Splits, group = blockIdx.x / P::Splits % P::Groups;
  const int batch = blockIdx.x / P::Splits / P::Groups, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const float none = __uint_as_float(0xff800000u);

  DEV int head(int row) const { return group * (P::Heads / P::Groups) + min(row, Rows - 1) / P::Queries; }
  DEV int query(int row) const { return min(row, Rows - 1) % P::Queries; }
  DEV int firstKey(int turn) const { return ((turn * Warps + warp) * P::Splits + split) * 32; }

  DEV float biasAt(const E* bias, int row, int key) const {
    float x = key < P::Keys ? 0.f : none;
    if (P::Biased && key < P::Keys) convert(x, bias[batch * P::BiasBatch + head(row) * P::BiasHead + query(row) * P::BiasRow + key]);
    return x;
  }

  // join combines partial results, each of all the rows, and gives use each element with its row's peak and sum.
  template <int Parts, class Use> DEV void join(const float* parts, Use use) const {
    for (int i = threadIdx.x; i < Rows * D; i += Warps * 32) {
      const float* row = parts + i / D * Pitch;
      float peak = none, sum = 0, x = 0;
      FOR(j, Parts) peak = k_max(peak, row[j * Rows * Pitch + D]);
      FOR(j, Parts) {
        const float* part = row + j * Rows * Pitch;
        const float share = __expf(part[D] - (peak == none ? 0 : peak));
        sum = fmaf(part[D + 1], share, sum), x = fmaf(part[i % D], share, x);
      }
      use(i / D, i % D, x, peak, sum);
    }
  }

  DEV void run(const E* q, const E* k, const E* v, const E* bias, const typename P::Place* places, E* out, float* stats,
               float* scratch, u32* counters) {
    __shared__ float parts[Warps * Rows * Pitch];
    __shared__ u32 visible[Turns][Warps];
    begin();
    Words queries[Halves][D / 32];
    FOR(h, Halves) FOR(c, D / 32) {
      const int row = lane / 4 + 8 * h;
      queries[h][c] = *(const Words*)(q + batch * P::QBatch + head(row) * P::QHead + query(row) * P::QRow + 32 * c + lane % 4 * 8);
    }
    _Pragma("unroll 8") for (int turn = 0; turn < Turns; turn++) {
      bool seen = false;
      FOR(row, (P::BiasHead ? Rows : P::BiasRow ? P::Queries : 1)) seen |= biasAt(bias, row, firstKey(turn) + lane) != none;
      visible[turn][warp] = __ballot_sync(~0u, seen);
    }
    k += batch * P::KBatch + group * P::KHead, v += batch * P::VBatch + group * P::VHead;

    float o[D / 8][4] = {}, peak[2] = {none, none}, sum[2] = {};
    _Pragma("unroll 1") for (int turn = 0; turn < Turns; turn++) {
      const u32 seen = visible[turn][warp];
      if (seen == 0) continue;
      const int first = firstKey(turn);
      int place = first + lane;
      if (P::Capacity > 0 && seen >> lane & 1) place = k_min<i64>(k_max<i64>(places[(i64)batch * P::Keys + place], 0), P::Capacity - 1);
      const auto fetch = [&](const E* from, i64 pitch, int key) {
        const int at = P::Capacity > 0 ? __shfl_sync(~0u, place, key) : first + key;
        return seen >> key & 1 ? *(const Words*)(from + at * pitch) : Words{};
      };
      Words keys[4][D / 32], values[4][2][D / 64];
      FOR(n, 4) FOR(c, D / 32) keys[n][c] = fetch(k + 32 * c + lane % 4 * 8, P::KRow, 8 * n + lane / 4);
      FOR(n, 4) FOR(e, 2) FOR(c, D / 64) values[n][e][c] = fetch(v + 64 * c + lane / 4 * 8, P::VRow, 8 * n + lane % 4 * 2 + e);

      float s[4][4] = {};
      FOR(n, 4) FOR(c, D / 32) FOR(j, 2) {
        const u32 *top = queries[0][c].e + 2 * j, *bottom = queries[Halves - 1][c].e + 2 * j;
        mma(E(), s[n], {top[0], bottom[0], top[1], bottom[1]}, keys[n][c].e[2 * j], keys[n][c].e[2 * j + 1]);
      }
      FOR(h, Halves) {
        float most = peak[h];
        FOR(n, 4) FOR(e, 2) {
          const float b = biasAt(bias, lane / 4 + 8 * h, first + 8 * n + lane % 4 * 2 + e);
          float& x = s[n][2 * h + e];
          x = b == none ? none : fmaf(x, P::Scale, b), most = k_max(most, x);
        }
        FOR(i, 2) most = k_max(most, __shfl_xor_sync(~0u, most, 1 << i));
        const float base = most == none ? 0 : most, shrink = __expf(peak[h] - base);
        peak[h] = most, sum[h] *= shrink;
        FOR(j, D / 8) FOR(e, 2) o[j][2 * h + e] *= shrink;
        FOR(n, 4) FOR(e, 2) s[n][2 * h + e] = __expf(s[n][2 * h + e] - base), sum[h] += s[n][2 * h + e];
      }
      FOR(m, 2) {
        u32 p[4];
        FOR(i, 4) p[i] = i % 2 < Halves ? pack(E(), s[2 * m + i / 2][i % 2 * 2], s[2 * m + i / 2][i % 2 * 2 + 1]) : 0;
        FOR(c, D / 64) FOR(j, 8) {
          const auto pairOf = [&](int n) { return __byte_perm(values[n][0][c].e[j / 2], values[n][1][c].e[j / 2], j % 2 ? 0x7632 : 0x5410); };
          mma(E(), o[8 * c + j], p, pairOf(2 * m), pairOf(2 * m + 1));
        }
      }
    }

    FOR(h, Halves) {
      FOR(i, 2) sum[h] += __shfl_xor_sync(~0u, sum[h], 1 << i);
      if (lane / 4 + 8 * h >= Rows) continue;
      float* row = parts + (warp * Rows + lane / 4 + 8 * h) * Pitch;
      FOR(j, D / 8) FOR(e, 2) row[j / 8 * 64 + (lane % 4 * 2 + e) * 8 + j % 8] = o[j][2 * h + e];
      row[D] = peak[h], row[D + 1] = sum[h];
    }
    __syncthreads();
    const auto finish = [&](int row, int d, float x, float peak, float sum) {
      convert(out[(((i64)batch * P::Queries + query(row)) * P::Heads + head(row)) * D + d], sum == 0 ? 0 : x / sum);
      if (d == 0 && stats) stats[((i64)batch * P::Heads + head(row)) * P::Queries + query(row)] = sum == 0 ? 0 : peak + logf(sum);
    };
    if (P::Splits == 1) return join<Warps>(parts, finish);
    scratch += (i64)(blockIdx.x / P::Splits) * P::Splits * Rows * Pitch;
    join<Warps>(parts, [&](int row, int d, float x, float peak, float sum) {
      float* to = scratch + (split * Rows + row) * Pitch;
      to[d] = x;
      if (d == 0) to[D] = peak, to[D + 1] = sum;
    });
    if (last(counters + blockIdx.x / P::Splits, P::Splits, visible)) join<P::Splits>(scratch, finish);
  }
};
