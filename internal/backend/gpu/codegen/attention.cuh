
// Attention's forward pass on mma, with its operands straight from memory. It reads no key that the bias hides.
//
// A warp has 16 rows, which are queries of the heads that share a group's keys, and takes the keys in chunks of 32.
// If a group has no more rows than that, as when decoding, the chunks are dealt out to the warps of P::Splits blocks
// in turn, so that all have a share of whatever part is filled. Otherwise each warp has rows of its own, and all the
// keys, which should then be few enough to stay in the cache. A lane loads neighbouring elements where the instruction
// means others, which gives the same sums in another order.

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

template <class P> struct Attention {
  typedef typename P::Element E;
  enum {
    All = P::Heads / P::Groups * P::Queries, Few = All <= 16, Rows = Few ? All : 16, Halves = Rows > 8 ? 2 : 1,
    D = P::Width, Warps = P::Warps, Sharing = Few ? Warps * P::Splits : 1,
    Turns = ((P::Keys + 31) / 32 + Sharing - 1) / Sharing,
    Run = D < 64 ? D / 8 : 8, // of a value's elements, that a lane loads at once
    Pitch = D + 2,            // a row of partial results ends with its peak score and its sum of weights
  };
  typedef Pack<u32, 4> Words;
  typedef Pack<u32, Run / 2> Values;
  const int split = blockIdx.x % P::Splits, group = blockIdx.x / P::Splits % P::Groups;
  const int batch = blockIdx.x / P::Splits / P::Groups, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int firstRow = Few ? 0 : (split * Warps + warp) * 16;
  const float none = __uint_as_float(0xff800000u);

  DEV int head(int row) const { return group * (P::Heads / P::Groups) + min(firstRow + row, All - 1) / P::Queries; }
  DEV int query(int row) const { return min(firstRow + row, All - 1) % P::Queries; }
  DEV int firstKey(int turn) const { return (Few ? (turn * Warps + warp) * P::Splits + split : turn) * 32; }

  DEV float biasAt(const E* bias, int row, int key) const {
    float x = key < P::Keys ? 0.f : none;
    if (P::Biased && key < P::Keys) convert(x, bias[batch * P::BiasBatch + head(row) * P::BiasHead + query(row) * P::BiasRow + key]);
    return x;
  }

  // prefetchFirst brings the warp's first chunk into the L2 cache while the kernel before still runs. That may yet change
  // the bias, which is only a hint here.
  DEV void prefetchFirst(const E* k, const E* v, const E* bias) const {
    const int key = firstKey(0) + lane;
    if (key >= P::Keys) return;
    float x = 0;
    if (P::Biased) convert(x, E{*(const volatile u16*)(bias + batch * P::BiasBatch + key)});
    if (x != none) FOR(line, (D + 63) / 64) prefetch(k + key * P::KRow + 64 * line), prefetch(v + key * P::VRow + 64 * line);
  }

  // join combines partial results, each of all the rows, and gives use each element with its row's peak and sum.
  template <int Parts, class Find, class Use> DEV void join(Find find, Use use) const {
    const float* parts[Parts];
    FOR(j, Parts) parts[j] = find(j);
    for (int i = threadIdx.x; i < Rows * D; i += Warps * 32) {
      const int row = i / D * Pitch;
      float peak = none, sum = 0, x = 0;
      FOR(j, Parts) peak = k_max(peak, parts[j][row + D]);
      FOR(j, Parts) {
        const float* part = parts[j] + row;
        const float share = __expf(part[D] - (peak == none ? 0 : peak));
        sum = fmaf(part[D + 1], share, sum), x = fmaf(part[i % D], share, x);
      }
      use(i / D, i % D, x, peak, sum);
    }
  }

  DEV void run(const E* q, const E* k, const E* v, const E* bias, const typename P::Place* places, E* out, float* stats,
               float* scratch, u32* counters) {
    __shared__ float parts[Few ? Warps * Rows * Pitch : 1];
    __shared__ u32 visible[Turns][Warps];
    k += batch * P::KBatch + group * P::KHead, v += batch * P::VBatch + group * P::VHead;
    if (Few && P::Capacity == 0) prefetchFirst(k, v, bias);
    begin();
    Words queries[Halves][D / 32];
    FOR(h, Halves) FOR(c, D / 32) {
      const int row = lane / 4 + 8 * h;
      queries[h][c] = *(const Words*)(q + batch * P::QBatch + head(row) * P::QHead + query(row) * P::QRow + 32 * c + lane % 4 * 8);
    }
    _Pragma("unroll 8") for (int turn = 0; turn < Turns; turn++) {
      bool seen = false;
      FOR(row, (P::BiasHead || P::BiasRow ? Rows : 1)) seen |= biasAt(bias, row, firstKey(turn) + lane) != none;
      visible[turn][warp] = __ballot_sync(~0u, seen);
    }

    float o[D / 8][4] = {}, peak[2] = {none, none}, sum[2] = {};
    _Pragma("unroll 1") for (int turn = 0; turn < Turns; turn++) {
      const u32 seen = visible[turn][warp];
      if (seen == 0) continue;
      const int first = firstKey(turn);
      int place = first + lane;
      if (P::Capacity > 0 && seen >> lane & 1) place = k_min<i64>(k_max<i64>(places[(i64)batch * P::Keys + place], 0), P::Capacity - 1);
      const auto fetch = [&](auto& to, const E* from, i64 pitch, int key) {
        const int at = P::Capacity > 0 ? __shfl_sync(~0u, place, key) : first + key;
        to = {};
        if (seen >> key & 1) to = *(decltype(&to))(from + at * pitch);
      };
      Words keys[4][D / 32];
      Values values[4][2][D / Run / 8];
      const auto fetchValues = [&] {
        FOR(n, 4) FOR(e, 2) FOR(c, D / Run / 8) {
          fetch(values[n][e][c], v + (8 * c + lane / 4) * Run, P::VRow, 8 * n + lane % 4 * 2 + e);
        }
      };
      FOR(n, 4) FOR(c, D / 32) fetch(keys[n][c], k + 32 * c + lane % 4 * 8, P::KRow, 8 * n + lane / 4);
      if (D <= 64) fetchValues(); // wider ones wait for the keys' registers

      float s[4][4] = {};
      FOR(n, 4) FOR(c, D / 32) FOR(j, 2) {
        const u32 *top = queries[0][c].e + 2 * j, *bottom = queries[Halves - 1][c].e + 2 * j;
        mma(E(), s[n], {top[0], bottom[0], top[1], bottom[1]}, keys[n][c].e[2 * j], keys[n][c].e[2 * j + 1]);
      }
      if (D > 64) fetchValues();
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
        FOR(c, D / Run / 8) FOR(j, Run) {
          const auto pairOf = [&](int n) { return __byte_perm(values[n][0][c].e[j / 2], values[n][1][c].e[j / 2], j % 2 ? 0x7632 : 0x5410); };
          mma(E(), o[Run * c + j], p, pairOf(2 * m), pairOf(2 * m + 1));
        }
      }
    }

    const auto result = [&](int row) { return out + (((i64)batch * P::Queries + query(row)) * P::Heads + head(row)) * D; };
    const auto keep = [&](int row, float peak, float sum) {
      if (stats) stats[((i64)batch * P::Heads + head(row)) * P::Queries + query(row)] = sum == 0 ? 0 : peak + logf(sum);
    };
    FOR(h, Halves) FOR(i, 2) sum[h] += __shfl_xor_sync(~0u, sum[h], 1 << i);
    FOR(h, Halves) {
      const int row = lane / 4 + 8 * h;
      if (firstRow + row >= All) continue;
      const float share = Few ? 1 : sum[h] == 0 ? 0 : 1 / sum[h];
      float* part = parts + (warp * Rows + row) * Pitch;
      FOR(c, D / Run / 8) FOR(e, 2) {
        const int at = (8 * c + lane % 4 * 2 + e) * Run;
        float x[Run];
        FOR(j, Run) x[j] = o[Run * c + j][2 * h + e] * share;
        if (Few) FOR(j, Run) part[at + j] = x[j];
        else store(result(row) + at, x);
      }
      if (Few) part[D] = peak[h], part[D + 1] = sum[h];
      else if (lane % 4 == 0) keep(row, peak[h], sum[h]);
    }
    if (!Few) return;
    __syncthreads();
    const auto finish = [&](int row, int d, float x, float peak, float sum) {
      convert(result(row)[d], sum == 0 ? 0 : x / sum);
      if (d == 0) keep(row, peak, sum);
    };
    const auto ofWarp = [&](int j) { return parts + j * Rows * Pitch; };
    if (P::Splits == 1) return join<Warps>(ofWarp, finish);
    const auto putAside = [&](float* to) {
      join<Warps>(ofWarp, [&](int row, int d, float x, float peak, float sum) {
        to[row * Pitch + d] = x;
        if (d == 0) to[row * Pitch + D] = peak, to[row * Pitch + D + 1] = sum;
      });
    };
#ifdef CLUSTERED
    __shared__ float own[Rows * Pitch];
    putAside(own);
    meetCluster();
    if (split == 0) join<P::Splits>([&](int j) { return inBlock(j, own); }, finish);
    leaveCluster();
#else
    const auto ofSplit = [&](int j) { return scratch + (i64)(blockIdx.x - split + j) * Rows * Pitch; };
    putAside(ofSplit(split));
    if (last(counters + blockIdx.x / P::Splits, P::Splits, visible)) join<P::Splits>(ofSplit, finish);
#endif
  }
};
