
// Flash attention's forward pass.
//
// A block has 128 queries of one head, 64 to each of its two warpgroups, and takes them through the keys 64 at a time.
// A multiprocessor holds two blocks, so that some warpgroup multiplies while the others take their softmax.

constexpr int KeyBlocks = (P::Keys + 63) / 64, Parts = (QueryBlocks + 1) / 2;

extern "C" __global__ void __launch_bounds__(256, 2) fused(
    const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v,
    const E* bias, const i64* seed, const i64* step, E* out, float* stats, u8*, u32*) {
  struct Shared {
    u8 queries[2][Box], stages[P::Stages][2][Box];
    ByColumn<u32> places; // their draws
    u64 full[P::Stages], empty[P::Stages];
    u32 visible[P::Biased ? KeyBlocks : 1][2];
    int blocks; // up to the last that has a visible key
  }& shared = *(Shared*)ring;
  static_assert(sizeof(Shared) <= P::Shared, "");
  const u32 stages = sharedAddress(shared.stages), full = sharedAddress(shared.full), empty = sharedAddress(shared.empty);
  const Turn<P::Batch * P::Heads, Parts> turn(blockIdx.x);
  const int batch = turn.unit / P::Heads, head = turn.unit % P::Heads, first = (Parts - 1 - turn.part) * 128;
  const int lane = laneIndex(), warp = __shfl_sync(~0u, threadIdx.x / 32, 0), row = first + 16 * warp;
  const auto fetch = [&](int block, int slot) {
    const u32 barrier = full + 8 * slot, to = stages + slot * 2 * Box;
    expect(barrier, (block == 0 ? 4 : 2) * Box);
    if (block == 0) FOR(i, 2) fetchBox(sharedAddress(shared.queries[i]), q, barrier, batch, head, first + 64 * i);
    FOR(i, 2) fetchBox(to + i * Box, i ? v : k, barrier, batch, head / (P::Heads / P::Groups), 64 * block);
  };
  if (threadIdx.x == 0) {
    FOR(s, P::Stages) initBarrier(full + 8 * s, 1), initBarrier(empty + 8 * s, 8);
    publishBarriers();
    shared.blocks = P::Biased ? 1 : KeyBlocks;
  }
  __syncthreads();
  begin();
  if (warp == 0 && elected()) fetch(0, 0);
  const Draws draws(seed, step);
  if (Drops && threadIdx.x < 64) ofColumn(shared.places, threadIdx.x) = draws.ofPlace(threadIdx.x);
  for (int i = warp; P::Biased && i < 2 * KeyBlocks; i += 8) {
    const u32 seen = __ballot_sync(~0u, !hides(bias, batch, 32 * i + lane));
    if (lane == 0) shared.visible[i / 2][i % 2] = seen;
    if (lane == 0 && seen != 0) atomicMax(&shared.blocks, i / 2 + 1);
  }
  if (Drops || P::Biased) __syncthreads();
  const int all = P::Causal ? min(shared.blocks, first / 64 + 2) : shared.blocks;
  const int mine = P::Causal ? min(all, row / 64 + 1) : all;
  if (warp == 0 && elected()) for (int block = 1; block < min(all, P::Stages); block++) fetch(block, block);
  __syncwarp();

  Operand queries, weights;
  Sums s, o;
  FOR(i, 32) o[i] = 0;
  float peak[2] = {-3e38f, -3e38f}, sum[2] = {};
  u32 drawn[2];
  FOR(h, 2) drawn[h] = Drops ? draws.ofQuery(turn.unit, row + lane / 4 + 8 * h) : 0;
  Cursor<P::Stages> at, behind;
  await(full, 0);
  loadOperand(queries, sharedAddress(shared.queries));
  beginProducts();
  byRows(s, queries, stages);
  commitProducts();
  Cursor<P::Stages> ahead;
  const auto awaitBlock = [&](int block) { // while the products before it run
    ahead.advance();
    if (block < mine) await(full + 8 * ahead.slot, ahead.parity);
  };
  awaitBlock(1);
  awaitProducts<0>();
  settle(s);
  _Pragma("unroll 1") for (int block = 0;; block++) {
    u64 seen = P::Keys % 64 != 0 && block == KeyBlocks - 1 ? (1ull << P::Keys % 64) - 1 : ~0ull;
    if (P::Biased) seen = *(const u64*)shared.visible[block];
    if (seen != ~0ull || P::Causal && block == row / 64) FOR(h, 2) {
      u64 bits = seen;
      if (P::Causal && block == row / 64) bits &= ~0ull >> 63 - (row + lane / 4 + 8 * h) % 64;
      bits >>= column(0);
      FOR(j, 8) FOR(e, 2) if (!(bits >> 8 * j + e & 1)) s[4 * j + 2 * h + e] = minusInfinity();
    }

    // The peak need only be near the greatest score, so it moves when one is 256 times above it.
    float most[2];
    FOR(h, 2) {
      float x[4];
      FOR(i, 4) x[i] = fmaxf(fmaxf(s[8 * i + 2 * h], s[8 * i + 2 * h + 1]), fmaxf(s[8 * i + 2 * h + 4], s[8 * i + 2 * h + 5]));
      most[h] = fmaxf(fmaxf(x[0], x[1]), fmaxf(x[2], x[3])) * Exponent;
    }
    if (__any_sync(~0u, fmaxf(most[0] - peak[0], most[1] - peak[1]) > 8)) FOR(h, 2) {
      FOR(i, 2) most[h] = fmaxf(most[h], __shfl_xor_sync(~0u, most[h], 1 << i));
      most[h] = fmaxf(most[h], peak[h]);
      const float shrink = power(peak[h] - most[h]);
      peak[h] = most[h], sum[h] *= shrink;
      FOR(j, 8) FOR(e, 2) o[4 * j + 2 * h + e] *= shrink;
    }
    const u32 ofBlock = Drops ? draws.ofBlock(block) : 0;
    FOR(j, 8) FOR(h, 2) {
      float p[2];
      FOR(e, 2) p[e] = power(fmaf(s[4 * j + 2 * h + e], Exponent, -peak[h]));
      sum[h] += p[0] + p[1];
      if (Drops) {
        const Pack<u32, 4> places = shared.places[j / 2][lane % 4];
        FOR(e, 2) if (drawn[h] * ofBlock * places.e[j % 2 * 2 + e] < P::Threshold) p[e] = 0;
      }
      setPair(weights, j, h, p);
    }
    if (block == mine - 1) break;

    const int slot = at.slot;
    at.advance();
    settle(o);
    beginProducts();
    byRows(s, queries, stages + at.slot * 2 * Box);
    byColumns(o, weights, stages + (2 * slot + 1) * Box);
    commitProducts();
    awaitBlock(block + 2);
    awaitProducts<0>();
    settle(s), settle(o);
    releaseByWarp(empty + 8 * slot);
    if (block > 0) { // the stage before this one is seldom still in use
      if (warp == 0 && block - 1 + P::Stages < all && elected()) {
        await(empty + 8 * behind.slot, behind.parity);
        fetch(block - 1 + P::Stages, behind.slot);
      }
      behind.advance();
      __syncwarp();
    }
  }
  settle(o);
  beginProducts();
  byColumns(o, weights, stages + (2 * at.slot + 1) * Box);
  commitProducts();
  awaitProducts<0>();
  settle(o);

  float share[2];
  FOR(h, 2) {
    FOR(i, 2) sum[h] += __shfl_xor_sync(~0u, sum[h], 1 << i);
    share[h] = sum[h] == 0 ? 0 : __fdividef(P::Boost, sum[h]);
    const int query = row + lane / 4 + 8 * h;
    if (lane % 4 == 0 && query < P::Queries) {
      stats[(i64)turn.unit * P::Queries + query] = sum[h] == 0 ? 0 : (peak[h] + __log2f(sum[h])) * (1 / Log2E);
    }
  }
  storeRows(o, share, shared.queries[0], out + (((i64)batch * P::Queries + row) * P::Heads + head) * 64, P::Heads * 64,
            P::Queries - row);
}
