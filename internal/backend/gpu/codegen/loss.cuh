
// A product's cross-entropy, as two kernels, of which KERNEL picks one.
//
// The first is the tiled product. It stores each score's exponential, less the row's floor, and leaves their sum over each
// tile. The second adds those up, and puts in the error at the label. Only where a score is so far above the floor that it
// might overflow does its tile take off more, and the second kernel then brings that whole row to one scale.

typedef Tile<P> T;
constexpr float Headroom = 32; // in nats

struct Part { float sum, shift; }; // the sum leaves out the label
struct Scratch {
  Part parts[T::Across][P::Rows];
  float picked[P::Rows]; // the label's score
};
static_assert(sizeof(Scratch) <= P::Scratch, "");

DEV bool isClass(int label) { return (u32)label < P::Classes; }
DEV float finite(float floor) { return fmaxf(floor, -3e38f); }
DEV float exponential(float x) { return power(x * Log2E); }

#if KERNEL == 0

// exponentiate does a thread's part of a row, at 4 * j + e from s on, with the other lanes of its quad.
DEV void exponentiate(float* s, int row, int column, int label, float floor, Scratch* scratch) {
  constexpr int Pairs = P::TileColumns / 8;
  const int first = column + threadIdx.x % 4 * 2, at = label - first, end = (isClass(label) ? P::Classes : 0) - first;
  if (__any_sync(~0u, (u32)at < P::TileColumns || end < P::TileColumns)) {
    float picked = 0;
    FOR(j, Pairs) FOR(e, 2) {
      if (8 * j + e == at) picked = s[4 * j + e];
      if (8 * j + e == at || 8 * j + e >= end) s[4 * j + e] = minusInfinity();
    }
    if ((u32)at < P::TileColumns && at % 8 < 2 && at < end) scratch->picked[row] = picked;
  }
  float most[2] = {s[0], s[1]}, sum[2] = {};
  FOR(j, Pairs) FOR(e, 2) most[e] = fmaxf(most[e], s[4 * j + e]);
  most[0] = fmaxf(most[0], most[1]);
  FOR(i, 2) most[0] = fmaxf(most[0], __shfl_xor_sync(~0u, most[0], 1 << i));
  const float shift = most[0] - floor > Headroom ? most[0] : floor;
  FOR(j, Pairs) FOR(e, 2) sum[e] += s[4 * j + e] = exponential(s[4 * j + e] - shift);
  sum[0] += sum[1];
  FOR(i, 2) sum[0] += __shfl_xor_sync(~0u, sum[0], 1 << i);
  if (threadIdx.x % 4 == 0 && row < P::Rows) {
    *(float2*)&scratch->parts[column / P::TileColumns][row] = make_float2(sum[0], shift);
  }
}

// send has the copy engine write the warp's 16 rows of one half, which it stages in boxes of 16 by 64. That takes less of
// shared memory's bandwidth from the products than reading them back would.
DEV void send(const T& tile, int half, const TensorMap& to) {
  const u32 boxes = sharedAddress(tile.staging), r = threadIdx.x % 16;
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  __syncwarp();
  FOR(j, P::TileColumns / 16) {
    const u32 *x = tile.pairs[half] + 4 * j, place = 2 * j + threadIdx.x % 32 / 16;
    storeMatrices(boxes + place / 8 * 2048 + swizzled(r, place % 8), {x[0], x[1], x[2], x[3]});
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncwarp();
  if (elected()) {
    FOR(i, T::Boxes) asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];"
                                  ::"l"(&to), "r"(boxes + 2048 * i), "r"(tile.column + 64 * i), "r"(tile.first(half))
                                  : "memory");
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
  }
}

extern "C" __global__ void __cluster_dims__(P::Cluster, 1, 1) __launch_bounds__(128 * P::Groups + 128, 1) fused(
    const __grid_constant__ TensorMap left, const __grid_constant__ TensorMap right,
    const __grid_constant__ TensorMap errors, const int* labels, const float* floors, const float* bias,
    Scratch* scratch, u32*) {
  const Term terms[] = {{&left, &right, P::Steps}};
  const int lane = threadIdx.x % 32;
  multiply<P>(terms, [](const T&) {}, [&](T& tile) {
    if (P::Biased) tile.add(bias);
    FOR(half, T::Halves) FOR(h, 2) {
      const int row = tile.first(half) + lane / 4 + 8 * h;
      float* s = tile.sums[half] + 2 * h;
      exponentiate(s, row, tile.column, row < P::Rows ? labels[row] : -1, finite(floors[min(row, P::Rows - 1)]), scratch);
      FOR(j, P::TileColumns / 8) tile.pairs[half][2 * j + h] = opaque(pair(s[4 * j], s[4 * j + 1]));
    }
    FOR(half, T::Halves) send(tile, half, errors);
  }, [](const T&) { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); });
}

#else

DEV void add(Part& to, Part part) {
  const float shift = fmaxf(to.shift, part.shift);
  to = {to.sum * exponential(to.shift - shift) + part.sum * exponential(part.shift - shift), shift};
}

// A block has 32 rows. Its warps first share their tiles, and then each finishes one.
extern "C" __global__ void __launch_bounds__(1024) fused(const int* labels, const float* floors, float* losses, bf16* errors,
                                                         float* factors, const Scratch* scratch, u32*) {
  __shared__ Part shares[32][33];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, row = 32 * blockIdx.x + warp;
  begin();
  Part others = {0, -3e38f};
  _Pragma("unroll 8") for (int tile = warp; tile < T::Across; tile += 32) {
    const float2 part = *(const float2*)&scratch->parts[tile][min(32 * (int)blockIdx.x + lane, P::Rows - 1)];
    add(others, {part.x, part.y});
  }
  shares[lane][warp] = others;
  __syncthreads();
  if (row >= P::Rows) return;
  const int label = labels[row];
  if (!isClass(label)) {
    if (lane == 0) losses[row] = factors[row] = 0;
    return;
  }
  others = shares[warp][lane];
  FOR(i, 5) add(others, {__shfl_xor_sync(~0u, others.sum, 1 << i), __shfl_xor_sync(~0u, others.shift, 1 << i)});
  const float picked = scratch->picked[row];
  if (picked - others.shift > Headroom) add(others, {0, picked});

  bf16* mine = errors + (i64)row * P::Columns;
  if (others.shift != finite(floors[row])) _Pragma("unroll 4") for (int at = 8 * lane; at < P::Columns; at += 8 * 32) {
    const float shrink = exponential(scratch->parts[at / P::TileColumns][row].shift - others.shift);
    float x[8];
    load(x, mine + at);
    FOR(l, 8) x[l] *= shrink;
    store(mine + at, x);
  }
  __syncwarp();
  if (lane > 0) return;
  const float own = expf(picked - others.shift), sum = own + others.sum;
  losses[row] = others.sum < own ? log1pf(others.sum / own) : logf(sum) - (picked - others.shift);
  factors[row] = 1 / sum;
  convert(mine[label], -others.sum);
}

#endif
