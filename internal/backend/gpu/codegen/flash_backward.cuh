
// Flash attention's backward pass, as three kernels, of which KERNEL picks one.
//
// The second does the work. Its blocks stay, and draw tickets for 128 keys of a group, which they take through the
// queries of P::Joined heads, 64 at a time. Two warpgroups have 64 of the keys each, and sum their gradients and the
// values'. They leave the scores' gradient in shared memory, from which a third finds the queries' and adds it to scratch
// memory. All three work on transposes, so that what lasts for the whole ticket is a left operand, in registers. A fourth
// only starts the copies.
//
// The first kernel clears those sums and finds what each query needs. The last rounds the sums, and puts them in order.

constexpr int KeyBlocks = (P::Keys + 127) / 128, Units = P::Batch * P::Heads / P::Joined, Tickets = Units * KeyBlocks;
constexpr bool SharedKeys = P::Joined < P::Heads / P::Groups; // several tickets add to a key's gradient
constexpr int QueryTiles = P::Batch * P::Heads * QueryBlocks, KeyTiles = SharedKeys ? P::Batch * P::Groups * KeyBlocks * 4 : 0;
constexpr float ScoreFactor = P::Scale * P::Boost;

// A Tile is a warpgroup's Sums, in the order of its warps, of j, and of their lanes.
typedef Pack<float, 4> Tile[4][8][32];

// Facts are those of 64 queries: their log-sum-exps to base 2, their sums of result times gradient, and their draws.
struct Facts { ByColumn<float> logs, dots; ByColumn<u32> draws; };

struct Scratch {
  Tile tiles[QueryTiles + KeyTiles]; // the queries' gradients, transposed; then those of 64 keys and of their values in turn
  Facts facts[QueryTiles];
  u32 draws[KeyBlocks * 128];
  u32 tickets;
};
static_assert(sizeof(Scratch) <= P::Scratch, "");

#if KERNEL == 0

extern "C" __global__ void __launch_bounds__(256) fused(const E* out, const float* stats, const E* dy, const i64* seed,
                                                        const i64* step, Scratch* scratch, u32*) {
  const int index = QueryTiles - 1 - blockIdx.x; // so that the L2 cache is left with the first
  const int head = index / QueryBlocks, row = threadIdx.x / 4, query = index % QueryBlocks * 64 + row;
  const i64 batch = head / P::Heads, at = min(query, P::Queries - 1);
  begin();
  float a[2][8], b[2][8], dot = 0;
  FOR(i, 2) {
    const int place = 32 * i + threadIdx.x % 4 * 8;
    load(a[i], out + batch * P::OBatch + head % P::Heads * P::OHead + at * P::ORow + place);
    load(b[i], dy + batch * P::DyBatch + head % P::Heads * P::DyHead + at * P::DyRow + place);
  }
  const float logSumExp = stats[(i64)head * P::Queries + at];
  for (int tile = index; tile < QueryTiles + KeyTiles; tile += QueryTiles) {
    FOR(i, 4) scratch->tiles[tile][i][threadIdx.x / 32][laneIndex()] = {};
  }
  FOR(i, 2) FOR(l, 8) dot = fmaf(a[i][l], b[i][l], dot);
  FOR(i, 2) dot += __shfl_xor_sync(~0u, dot, 1 << i);
  const Draws draws(seed, step);
  if (threadIdx.x % 4 == 0) {
    Facts& facts = scratch->facts[index];
    const bool weighs = query < P::Queries && logSumExp != minusInfinity();
    ofColumn(facts.logs, row) = weighs ? logSumExp * Log2E : -minusInfinity();
    ofColumn(facts.dots, row) = weighs ? dot * (1 / P::Boost) : 0;
    if (Drops) ofColumn(facts.draws, row) = draws.ofQuery(head, query);
  }
  for (i64 key = (i64)blockIdx.x * 256 + threadIdx.x; Drops && key < KeyBlocks * 128; key += (i64)QueryTiles * 256) {
    scratch->draws[key] = draws.ofBlock(key / 64) * draws.ofPlace(key % 64);
  }
  if (blockIdx.x == 0 && threadIdx.x == 0) scratch->tickets = P::Blocks;
}

#elif KERNEL == 1

constexpr int Handovers = 3;

// Work is a ticket's steps. Its heads are counted over the whole batch.
struct Work {
  int keyBlock, head, block, left; // the head and the block of queries in hand; the steps that follow
  DEV Work() {}
  DEV explicit Work(u32 ticket) {
    const Turn<Units, KeyBlocks> turn(ticket);
    keyBlock = turn.part, head = turn.unit * P::Joined, block = firstBlock(), left = (QueryBlocks - block) * P::Joined - 1;
  }
  DEV int firstBlock() const { return P::Causal ? min(2 * keyBlock, QueryBlocks - 1) : 0; }
  DEV int batch() const { return (u32)head / P::Heads; }
  DEV int group() const { return (u32)head / (P::Heads / P::Groups) % P::Groups; }
  DEV int tile() const { return head * QueryBlocks + block; }
  DEV void advance() {
    left--, block++;
    if (P::Joined > 1 && block == QueryBlocks) head++, block = firstBlock();
  }
};

DEV void addTile(Tile& tile, const Sums& sums) {
  FOR(j, 8) add_atomically(tile[threadIdx.x / 32 % 4][j][laneIndex()].e, {sums[4 * j], sums[4 * j + 1], sums[4 * j + 2], sums[4 * j + 3]});
}

struct Shared {
  u8 stages[P::Stages][2][Box]; // a ticket's keys, its values, and then each step's queries and gradients of results
  u8 scores[Handovers][2][Box], staging[2][Box];
  Facts facts[P::Stages];
  u64 full[P::Stages], empty[P::Stages], given[Handovers], taken[Handovers];
  u32 tickets[P::Stages];
};
static_assert(sizeof(Shared) <= P::Shared, "");

DEV void release(Shared& shared, int slot) { releaseByWarp(sharedAddress(shared.empty + slot)); }

// feed is the part of one thread of the fourth warpgroup. A ticket past the last tells the others to end.
DEV void feed(Shared& shared, Scratch* scratch, const TensorMap& q, const TensorMap& k, const TensorMap& v, const TensorMap& dy) {
  Cursor<P::Stages> at;
  const auto awaitRoom = [&] { await(sharedAddress(shared.empty + at.slot), at.parity ^ 1); };
  const auto full = [&] { return sharedAddress(shared.full + at.slot); };
  const auto box = [&](int i) { return sharedAddress(shared.stages[at.slot][i]); };
  _Pragma("unroll 1") for (u32 ticket = blockIdx.x;; ticket = atomicAdd(&scratch->tickets, 1)) {
    awaitRoom();
    shared.tickets[at.slot] = ticket;
    if (ticket >= Tickets) return arrive(full());
    Work work(ticket);
    FOR(j, 2) {
      if (j > 0) awaitRoom();
      expect(full(), 2 * Box);
      FOR(i, 2) fetchBox(box(i), j ? v : k, full(), work.batch(), work.group(), 128 * work.keyBlock + 64 * i);
      at.advance();
    }
    _Pragma("unroll 1") for (; work.left >= 0; work.advance(), at.advance()) {
      constexpr int Bytes = Drops ? sizeof(Facts) : sizeof(Facts::logs) + sizeof(Facts::dots);
      awaitRoom();
      expect(full(), 2 * Box + Bytes);
      FOR(i, 2) fetchBox(box(i), i ? dy : q, full(), work.batch(), (u32)work.head % P::Heads, 64 * work.block);
      asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                   ::"r"(sharedAddress(shared.facts + at.slot)), "l"(scratch->facts + work.tile()), "n"(Bytes), "r"(full())
                   : "memory");
    }
  }
}

// queryGradients is the third warpgroup's part. Of the stages it reads only the keys.
DEV void queryGradients(Shared& shared, Scratch* scratch) {
  Cursor<P::Stages> at;
  Cursor<Handovers> handed;
  while (true) {
    await(sharedAddress(shared.full + at.slot), at.parity);
    const u32 ticket = __shfl_sync(~0u, shared.tickets[at.slot], 0);
    if (ticket >= Tickets) return;
    u32 keys[8][4];
    const int lane = laneIndex(), place = threadIdx.x / 32 % 4 * 2 + lane / 8 % 2;
    FOR(part, 8) asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                              : "=r"(keys[part][0]), "=r"(keys[part][1]), "=r"(keys[part][2]), "=r"(keys[part][3])
                              : "r"(sharedAddress(shared.stages[at.slot]) + 2048 * part + swizzled(lane / 16 * 8 + lane % 8, place))
                              : "memory");
    release(shared, at.slot), at.advance();
    await(sharedAddress(shared.full + at.slot), at.parity);
    release(shared, at.slot), at.advance();
    _Pragma("unroll 1") for (Work work(ticket); work.left >= 0; work.advance()) {
      Sums dq;
      const u32 scores = sharedAddress(shared.scores[handed.slot]);
      await(sharedAddress(shared.given + handed.slot), handed.parity);
      release(shared, at.slot);
      beginProducts();
      P::set<1>(dq, keys[0], describe<false>(scores, 0, 0));
      FOR(part, 8) if (part > 0) P::add<1>(dq, keys[part], describe<false>(scores, 0, part));
      commitProducts();
      awaitProducts<0>();
      settle(dq);
      releaseByWarp(sharedAddress(shared.taken + handed.slot));
      addTile(scratch->tiles[work.tile()], dq);
      handed.advance(), at.advance();
    }
  }
}

// keyGradients is the part of the first two warpgroups. They take turns to multiply, by named barriers 1 and 2. Whatever
// else a step must wait for or load, it does while its products run.
DEV void keyGradients(Shared& shared, Scratch* scratch, int group, const E* bias, E* dKeys, E* dValues) {
  Cursor<P::Stages> at;
  Cursor<Handovers> handed;
  const auto stage = [&](int slot, int box) { return sharedAddress(shared.stages[slot][box]); };
  const auto awaitStage = [&] { await(sharedAddress(shared.full + at.slot), at.parity); };
  const auto awaitTurn = [&] { asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory"); };
  const auto passTurn = [&] { asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory"); };
  const auto handOver = [&] {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    releaseByWarp(sharedAddress(shared.given + handed.slot));
    handed.advance();
  };
  if (group == 1) passTurn();
  while (true) {
    awaitStage();
    const u32 ticket = __shfl_sync(~0u, shared.tickets[at.slot], 0);
    if (ticket >= Tickets) return;
    Work work(ticket);
    int seenFrom[2]; // the first query that sees each of the thread's keys
    u32 drawn[2];
    FOR(h, 2) {
      const int key = 128 * work.keyBlock + threadIdx.x / 32 * 16 + laneIndex() / 4 + 8 * h;
      seenFrom[h] = hides(bias, work.batch(), key) ? 64 * QueryBlocks : P::Causal ? key : 0;
      drawn[h] = Drops ? scratch->draws[key] : 0;
    }
    Operand keys, values, weights, gradients;
    loadOperand(keys, stage(at.slot, 0));
    release(shared, at.slot), at.advance(), awaitStage();
    loadOperand(values, stage(at.slot, 0));
    release(shared, at.slot), at.advance(), awaitStage();

    Sums s, dp, dk, dv;
    FOR(i, 32) dk[i] = dv[i] = 0;
    settle(dk), settle(dv);
    int slot;
    // finishStep turns the scores and the weights' gradient, which are under way, into the weights and the scores' gradient.
    const auto finishStep = [&] {
      const Facts& facts = shared.facts[slot = at.slot];
      at.advance();
      if (work.left > 0) awaitStage();
      await(sharedAddress(shared.taken + handed.slot), handed.parity ^ 1);
      Pack<float, 4> logs[4], dots[4];
      FOR(i, 4) logs[i] = facts.logs[i][laneIndex() % 4];
      constexpr bool Hides = P::Causal || P::Biased || P::Keys % 128 != 0;
      const bool masked = Hides && __any_sync(~0u, max(seenFrom[0], seenFrom[1]) > 64 * work.block);
      awaitProducts<1>();
      settle(s);
      float p[32];
      FOR(i, 32) p[i] = fmaf(s[i], Exponent, -logs[i / 8].e[i / 4 % 2 * 2 + i % 2]);
      dots[0] = facts.dots[0][laneIndex() % 4];
      if (masked) FOR(h, 2) {
        const int from = seenFrom[h] - 64 * work.block - column(0);
        FOR(j, 8) FOR(e, 2) if (8 * j + e < from) p[4 * j + 2 * h + e] = minusInfinity();
      }
      FOR(i, 16) p[i] = power(p[i]);
      awaitProducts<0>();
      settle(dp);
      FOR(i, 4) if (i > 0) dots[i] = facts.dots[i][laneIndex() % 4];
      FOR(j, 8) FOR(h, 2) {
        float kept[2], ds[2];
        FOR(e, 2) {
          const int i = 4 * j + 2 * h + e;
          const float weight = i < 16 ? p[i] : power(p[i]), dot = dots[j / 2].e[j % 2 * 2 + e];
          const Pack<u32, 4> draws = facts.draws[j / 2][laneIndex() % 4];
          kept[e] = Drops && drawn[h] * draws.e[j % 2 * 2 + e] < P::Threshold ? 0 : weight;
          ds[e] = Drops ? fmaf(kept[e], dp[i], -weight * dot) : weight * (dp[i] - dot);
        }
        setPair(weights, j, h, kept), setPair(gradients, j, h, ds);
      }
      FOR(part, 4) storeMatrices(own(sharedAddress(shared.scores[handed.slot]), part), gradients[part]);
      awaitTurn();
      beginProducts();
      byColumns(dv, weights, stage(slot, 1)), byColumns(dk, gradients, stage(slot, 0));
      commitProducts();
    };
    awaitTurn();
    beginProducts();
    byRows(s, keys, stage(at.slot, 0));
    commitProducts();
    _Pragma("unroll 1") for (;; work.advance()) {
      beginProducts();
      byRows(dp, values, stage(at.slot, 1));
      commitProducts();
      passTurn();
      finishStep();
      if (work.left == 0) break;
      byRows(s, keys, stage(at.slot, 0));
      commitProducts();
      handOver();
      awaitProducts<1>(); // which frees registers for the next product
      release(shared, slot);
    }
    passTurn();
    handOver();
    awaitProducts<0>();
    settle(dk), settle(dv);
    release(shared, slot);

    if (SharedKeys) {
      const int keyTile = ((work.batch() * P::Groups + work.group()) * KeyBlocks + work.keyBlock) * 2 + group;
      addTile(scratch->tiles[QueryTiles + 2 * keyTile], dk), addTile(scratch->tiles[QueryTiles + 2 * keyTile + 1], dv);
      continue;
    }
    const int key = 128 * work.keyBlock + threadIdx.x / 32 * 16;
    const i64 first = ((i64)work.batch() * P::Keys + key) * P::KeyPitch + work.group() * 64;
    storeRows(dk, {ScoreFactor, ScoreFactor}, shared.staging[0], dKeys + first, P::KeyPitch, P::Keys - key);
    storeRows(dv, {P::Boost, P::Boost}, shared.staging[0], dValues + first, P::KeyPitch, P::Keys - key);
  }
}

extern "C" __global__ void __launch_bounds__(512, 1) fused(
    const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v,
    const __grid_constant__ TensorMap dy, const E* bias, E* dKeys, E* dValues, Scratch* scratch, u32*) {
  Shared& shared = *(Shared*)ring;
  if (threadIdx.x == 0) {
    FOR(s, P::Stages) initBarrier(sharedAddress(shared.full + s), 1), initBarrier(sharedAddress(shared.empty + s), 12);
    FOR(s, Handovers) initBarrier(sharedAddress(shared.given + s), 8), initBarrier(sharedAddress(shared.taken + s), 4);
    publishBarriers();
  }
  __syncthreads();
  begin();
  const int group = __shfl_sync(~0u, threadIdx.x / 128, 0);
  if (group == 3) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
    if (__shfl_sync(~0u, threadIdx.x / 32, 0) == 12 && elected()) feed(shared, scratch, q, k, v, dy);
  } else if (group == 2) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 96;");
    queryGradients(shared, scratch);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 192;");
    keyGradients(shared, scratch, group, bias, dKeys, dValues);
  }
}

#else

// Half a block takes a tile. A thread gathers 32 bytes of each of two queries, or twice 16 of each of two keys.
extern "C" __global__ void __launch_bounds__(256, 4) fused(E* dQueries, E* dKeys, E* dValues, const Scratch* scratch, u32*) {
  const int index = QueryTiles + KeyTiles - 1 - (2 * blockIdx.x + threadIdx.x / 128); // the last are in the L2 cache
  const int lane = laneIndex(), warp = threadIdx.x / 32 % 4;
  if (index < 0) return;
  const Tile& tile = scratch->tiles[index];
  Pack<float, 4> x[8];
  float y[8];
  begin();
  if (index < QueryTiles) {
    const int j = 2 * warp + lane / 16, quarter = lane / 4 % 4, head = index / QueryBlocks;
    FOR(i, 8) x[i] = tile[quarter][j][4 * i + lane % 4];
    FOR(e, 2) FOR(h, 2) {
      const int query = index % QueryBlocks * 64 + column(j) + e;
      FOR(i, 8) y[i] = x[i].e[2 * h + e] * ScoreFactor;
      E* row = dQueries + ((i64)(head / P::Heads) * P::Queries + query) * P::QueryPitch + head % P::Heads * 64;
      if (query < P::Queries) store(row + 16 * quarter + 8 * h, y);
    }
    return;
  }
  const int at = index - QueryTiles, group = at / (4 * KeyBlocks), j = lane % 8;
  FOR(i, 8) x[i] = tile[warp][j][lane / 8 * 8 + i];
  FOR(r, 2) FOR(h, 2) {
    const int key = at / 2 % (2 * KeyBlocks) * 64 + 16 * warp + lane / 8 * 2 + r + 8 * h;
    FOR(i, 8) y[i] = x[4 * r + i / 2].e[2 * h + i % 2] * (at % 2 ? P::Boost : ScoreFactor);
    E* row = (at % 2 ? dValues : dKeys) + ((i64)(group / P::Groups) * P::Keys + key) * P::KeyPitch + group % P::Groups * 64;
    if (key < P::Keys) store(row + 8 * j, y);
  }
}

#endif
