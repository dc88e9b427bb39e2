
// A 16-bit matrix product on wgmma and the copy engine, for sm_90a, whose result goes through an epilogue.
//
// Each multiprocessor keeps one block, which takes tiles of P::TileRows by P::TileColumns in turn. One thread copies
// the operands into a ring of stages, in boxes of 64 by 64. Two warpgroups take alternate tiles, so that one multiplies
// while the other runs its epilogue. The blocks of a cluster have the same columns, and share the copying of B.

#ifndef __CUDA_ARCH__
#error the simulator has no wgmma
#endif

struct __align__(64) TensorMap { u64 words[16]; };

DEV void await(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }"
               ::"r"(barrier), "r"(parity) : "memory");
}

DEV void prefetch(const void* p) { asm volatile("prefetch.global.L2 [%0];" ::"l"(p)); }

extern __shared__ __align__(1024) u8 ring[];

template <class P> struct Tile {
  typedef typename P::Result Result;
  enum {
    Halves = P::TileRows / 64, Boxes = P::TileColumns / 64, Box = 8192, Stage = (Halves + Boxes) * Box,
    Steps = (P::K + 63) / 64, Down = (P::Rows + P::TileRows * P::Cluster - 1) / (P::TileRows * P::Cluster),
    Across = (P::Columns + P::TileColumns - 1) / P::TileColumns,
    Band = 16 / P::Cluster, // tiles go down a band before they go across, so that those in flight share their operands
    Pitch = P::TileColumns * sizeof(Result),
  };
  float sums[Halves][P::TileColumns / 2];
  u8* staging;     // the warp's, for 16 rows of the result
  int row, column; // the first of the tile's
  int number;      // among all tiles

  DEV void locate(int turn) {
    const int band = turn / (Band * Across), rest = turn % (Band * Across);
    const int height = Down % Band == 0 || band < Down / Band ? (int)Band : Down % Band;
    row = ((band * Band + rest % height) * P::Cluster + blockIdx.x % P::Cluster) * P::TileRows;
    column = rest / height * P::TileColumns;
    number = turn * P::Cluster + blockIdx.x % P::Cluster;
  }

  // first returns the first of the warp's 16 rows in one half of the tile.
  DEV int first(int half) const { return row + 64 * half + threadIdx.x / 32 % 4 * 16; }

  DEV void add(const typename P::Element* bias) {
    FOR(j, P::TileColumns / 8) {
      float b[2];
      load(b, bias + min(column + 8 * j + (int)threadIdx.x % 4 * 2, P::Columns - 2));
      FOR(half, Halves) FOR(i, 4) sums[half][4 * j + i] += b[i % 2];
    }
  }

  // at returns a row's 16 bytes at some place along it. They are swizzled, so that no access has a bank conflict.
  DEV u8* at(int r, int place) const {
    return staging + r * Pitch + (place ^ (sizeof(Result) == 2 ? r % 8 : r % 4 * 2)) * 16;
  }

  // stage rounds the warp's rows of one half, and lays them out so that a thread can read neighbouring elements.
  DEV void stage(int half) {
    const int lane = threadIdx.x % 32;
    const float* s = sums[half];
    __syncwarp();
    if constexpr (sizeof(Result) == 2) {
      FOR(j, P::TileColumns / 16) {
        u32 x[4];
        FOR(i, 4) x[i] = pack(Result(), s[8 * j + 2 * i], s[8 * j + 2 * i + 1]);
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                     ::"r"((u32)__cvta_generic_to_shared(at(lane % 16, 2 * j + lane / 16))),
                       "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]) : "memory");
      }
    } else {
      FOR(j, P::TileColumns / 8) FOR(h, 2) {
        u8* to = at(lane / 4 + 8 * h, 2 * j + lane % 4 / 2) + lane % 2 * 8;
        *(float2*)to = make_float2(s[4 * j + 2 * h], s[4 * j + 2 * h + 1]);
      }
    }
    __syncwarp();
  }

  // read gives the staged elements in one of those rows, from a column of the whole result on.
  template <int V> DEV void read(float (&x)[V], int r, int c) const {
    load(x, (const Result*)at(r, (u32)c % P::TileColumns / V));
  }
};

// copy fetches the box of an operand at some rows or columns, and some step along K.
template <bool AlongK, int Blocks> DEV void copy(u32 to, const TensorMap& map, u32 barrier, int at, int step) {
  const int x = AlongK ? 64 * step : at, y = AlongK ? at : 64 * step;
  if (Blocks == 1) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
                 ::"r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y) : "memory");
  } else {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%3, %4}], [%2], %5;"
                 ::"r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y), "h"((unsigned short)((1 << Blocks) - 1)) : "memory");
  }
}

// describe returns wgmma's descriptor of 16 elements along K, from one of a stage's boxes on. Groups of 8 lines are
// 1024 bytes apart, and where the lines go across K, the next 64 elements are in the next box.
template <bool AlongK> DEV u64 describe(u32 stage, int box, int part) {
  const u32 low = (stage & 0x3ffff) >> 4 | (AlongK ? 1 : 8192 >> 4) << 16;
  return low + (box * 8192 + part * (AlongK ? 32 : 2048)) / 16 | (u64)(1024 >> 4) << 32 | 1ull << 62;
}

template <class P> DEV void meet() {
  __syncwarp();
  if (P::Cluster > 1) asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  else __syncthreads();
}

// multiply calls ahead with each tile before its sums are made, and then finish.
template <class P, class Ahead, class Finish>
DEV void multiply(const TensorMap& a, const TensorMap& b, Ahead ahead, Finish finish) {
  typedef Tile<P> T;
  const u32 stages = (u32)__cvta_generic_to_shared(ring), full = stages + P::Stages * T::Stage + 8 * 16 * T::Pitch;
  const u32 empty = full + 8 * P::Stages;
  const int group = __shfl_sync(~0u, threadIdx.x / 128, 0), lane = threadIdx.x % 32;
  const int start = blockIdx.x / P::Cluster, stride = gridDim.x / P::Cluster, turns = T::Down * T::Across;
  if (threadIdx.x == 0) {
    FOR(s, P::Stages) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; mbarrier.init.shared::cta.b64 [%1], %2;"
                                   ::"r"(full + 8 * s), "r"(empty + 8 * s), "r"(4 * P::Cluster));
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  if (threadIdx.x == 256) asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1];" ::"l"(&a), "l"(&b));
  meet<P>();
  begin();
  T tile;
  if (group == 2) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    for (int turn = start, s = 0, parity = 1; threadIdx.x == 256 && turn < turns; turn += stride) {
      tile.locate(turn);
      _Pragma("unroll 1") for (int step = 0; step < T::Steps; step++) {
        await(empty + 8 * s, parity);
        const u32 barrier = full + 8 * s, to = stages + s * T::Stage;
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"((int)T::Stage) : "memory");
        FOR(i, T::Halves) copy<P::AAlongK, 1>(to + i * T::Box, a, barrier, tile.row + 64 * i, step);
        FOR(i, T::Boxes / P::Cluster) {
          const int box = i * P::Cluster + blockIdx.x % P::Cluster;
          copy<P::BAlongK, P::Cluster>(to + (T::Halves + box) * T::Box, b, barrier, tile.column + 64 * box, step);
        }
        if (++s == P::Stages) s = 0, parity ^= 1;
      }
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    tile.staging = ring + P::Stages * T::Stage + threadIdx.x / 32 * 16 * T::Pitch;
    const auto release = [&](int s) {
      if (P::Cluster == 1 && lane == 0) {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(empty + 8 * s) : "memory");
      } else if (lane < P::Cluster) {
        asm volatile("{ .reg .b32 r; mapa.shared::cluster.u32 r, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [r]; }"
                     ::"r"(empty + 8 * s), "r"(lane) : "memory");
      }
    };
    // Named barrier 1 + g lets warpgroup g multiply. The other arrives there when it has issued its own tile.
    for (int i = group; start + i * stride < turns; i += 2) {
      tile.locate(start + i * stride);
      ahead(tile);
      int s = (i64)i * T::Steps % P::Stages, parity = (i64)i * T::Steps / P::Stages % 2, before = 0;
      if (i > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
      _Pragma("unroll 1") for (int step = 0; step < T::Steps; step++) {
        await(full + 8 * s, parity);
        const u32 boxes = stages + s * T::Stage;
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        FOR(part, 4) FOR(half, T::Halves) {
          P::mma(tile.sums[half], describe<P::AAlongK>(boxes, half, part), describe<P::BAlongK>(boxes, T::Halves, part),
                 part > 0 || step > 0);
        }
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
        if (step > 0) release(before);
        before = s;
        if (++s == P::Stages) s = 0, parity ^= 1;
      }
      if (start + (i + 1) * stride < turns) asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory");
      asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
      FOR(half, T::Halves) FOR(j, P::TileColumns / 2) asm volatile("" : "+f"(tile.sums[half][j])::"memory");
      release(before);
      finish(tile);
    }
  }
  if (P::Cluster > 1) meet<P>(); // a block's memory must last while the other signals it
}
