
// A 16-bit matrix product on wgmma and the copy engine, for sm_90a, whose result goes through an epilogue.
//
// Each multiprocessor keeps one block, which takes tiles of P::TileRows by P::TileColumns in turn. A thread for each
// operand copies it into a ring of stages, in boxes of 64 by 64. P::Groups warpgroups take the tiles in turn, so that
// one multiplies while the others run their epilogues. The blocks of a cluster have the same columns, and share the copying
// of B.

// opaque has a value computed here, and not where it is used.
DEV u32 opaque(u32 x) { asm volatile("" : "+r"(x)); return x; }

template <class P> struct Tile {
  typedef typename P::Result Result;
  enum {
    Halves = P::TileRows / 64, Boxes = P::TileColumns / 64, Stage = (Halves + Boxes) * Box,
    Steps = P::Steps, Down = (P::Rows + P::TileRows * P::Cluster - 1) / (P::TileRows * P::Cluster),
    Across = (P::Columns + P::TileColumns - 1) / P::TileColumns,
    Band = P::Band, Pitch = P::TileColumns * sizeof(Result),
    // In shared memory, the stages are followed by the staged rows, the epilogue's loads, and the stages' barriers.
    Staging = P::Stages * Stage, Slots = Staging + P::Groups * 64 * Pitch, Barriers = Slots + P::Fetched,
  };
  float sums[Halves][P::TileColumns / 2];
  u32 pairs[Halves][P::TileColumns / 4]; // the same, once they are rounded to 16 bits
  u8* staging;     // the warp's, for 16 rows of the result
  int row, column; // the first of the tile's

  DEV void locate(int turn) {
    const int band = turn / (Band * Across), rest = turn % (Band * Across);
    const int height = Down % Band == 0 || band < Down / Band ? (int)Band : Down % Band;
    row = ((band * Band + rest % height) * P::Cluster + blockIdx.x % P::Cluster) * P::TileRows;
    column = rest / height * P::TileColumns;
  }

  // first returns the first of the warp's 16 rows in one half of the tile.
  DEV int first(int half) const { return row + 64 * half + threadIdx.x / 32 % 4 * 16; }

  template <class S> DEV void add(const S* bias) {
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

  // round frees half of the sums' registers for the epilogue.
  DEV void round() {
    if constexpr (sizeof(Result) == 2) FOR(half, Halves) FOR(i, P::TileColumns / 4) {
      pairs[half][i] = opaque(pack(Result(), sums[half][2 * i], sums[half][2 * i + 1]));
    }
  }

  // stage lays out the warp's rows of one half so that a thread can read neighbouring elements.
  DEV void stage(int half) {
    const int lane = threadIdx.x % 32;
    const float* s = sums[half];
    __syncwarp();
    if constexpr (sizeof(Result) == 2) {
      FOR(j, P::TileColumns / 16) {
        const u32* x = pairs[half] + 4 * j;
        storeMatrices(sharedAddress(at(lane % 16, 2 * j + lane / 16)), {x[0], x[1], x[2], x[3]});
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

  // fetch starts to copy V elements to the thread's part of a slot, at some offset in shared memory. They lie there in
  // pieces of up to 16 bytes.
  template <class S, int V> using Piece = Pack<u32, V * sizeof(S) < 16 ? V * sizeof(S) / 4 : 4>;
  template <class X> static DEV X& piece(int slot, int i) { return ((X*)(ring + slot))[128 * P::Groups * i + threadIdx.x]; }
  template <int V, class S> static DEV void fetch(int slot, const S* from) {
    typedef Piece<S, V> X;
    FOR(i, V * sizeof(S) / sizeof(X)) copyLater(piece<X>(slot, i), (const X*)from + i);
  }

  // fetched gives the elements that fetch copied.
  template <class S, int V, class Y> static DEV void fetched(Y (&y)[V], int slot) {
    typedef Piece<S, V> X;
    Pack<S, V> all;
    FOR(i, sizeof(all) / sizeof(X)) ((X*)&all)[i] = piece<X>(slot, i);
    load(y, all.e);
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

// A Term is one of the products that are added together, with its number of steps of 64 along K.
struct Term {
  const TensorMap *a, *b;
  int steps;
  template <bool AlongK> DEV void copyLeft(u32 to, u32 barrier, int row, int step) const {
    copy<AlongK, 1>(to, *a, barrier, row, step);
  }
  template <bool AlongK, int Blocks> DEV void copyRight(u32 to, u32 barrier, int column, int step) const {
    copy<AlongK, Blocks>(to, *b, barrier, column, step);
  }
};

// multiply calls ahead with each tile before its sums are made, and then finish. Last it calls end, with the block's
// first tile.
template <class P, class Term, int Terms, class Ahead, class Finish, class End>
DEV void multiply(const Term (&terms)[Terms], Ahead ahead, Finish finish, End end) {
  typedef Tile<P> T;
  // The shuffle keeps the address in a register. Otherwise it is found anew for each step, which holds up the products.
  const u32 stages = __shfl_sync(~0u, opaque(sharedAddress(ring)), 0);
  const u32 full = stages + T::Barriers, empty = full + 8 * P::Stages;
  const int group = __shfl_sync(~0u, threadIdx.x / 128, 0), lane = threadIdx.x % 32;
  const int start = blockIdx.x / P::Cluster, stride = gridDim.x / P::Cluster, turns = T::Down * T::Across;
  if (threadIdx.x == 0) {
    FOR(s, P::Stages) initBarrier(full + 8 * s, 1), initBarrier(empty + 8 * s, 4 * P::Cluster);
    publishBarriers();
  }
  if (threadIdx.x == 128 * P::Groups) FOR(t, Terms) {
    asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1];" ::"l"(terms[t].a), "l"(terms[t].b));
  }
  if (P::Cluster > 1) meetCluster();
  else __syncthreads();
  begin();
  T tile;
  if (group == P::Groups) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    const auto eachStage = [&](auto fill) {
      Cursor<P::Stages> at;
      for (int turn = start; turn < turns; turn += stride) {
        tile.locate(turn);
        FOR(t, Terms) _Pragma("unroll 1") for (int step = 0; step < terms[t].steps; step++, at.advance()) {
          await(empty + 8 * at.slot, at.parity ^ 1);
          fill(terms[t], stages + at.slot * T::Stage, full + 8 * at.slot, step);
        }
      }
    };
    const int warp = __shfl_sync(~0u, threadIdx.x / 32 % 4, 0);
    if (warp == 0 && elected()) eachStage([&](const Term& term, u32 to, u32 barrier, int step) {
      expect(barrier, T::Stage);
      FOR(i, T::Halves) term.template copyLeft<P::AAlongK>(to + i * Box, barrier, tile.row + 64 * i, step);
    });
    if (warp == 1 && elected()) eachStage([&](const Term& term, u32 to, u32 barrier, int step) {
      FOR(i, T::Boxes / P::Cluster) {
        const int box = i * P::Cluster + blockIdx.x % P::Cluster;
        term.template copyRight<P::BAlongK, P::Cluster>(to + (T::Halves + box) * Box, barrier, tile.column + 64 * box, step);
      }
    });
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(480 / P::Groups));
    tile.staging = ring + T::Staging + threadIdx.x / 32 * 16 * T::Pitch;
    const auto release = [&](int s) {
      if (P::Cluster == 1 && lane == 0) {
        arrive(empty + 8 * s);
      } else if (lane < P::Cluster) {
        asm volatile("{ .reg .b32 r; mapa.shared::cluster.u32 r, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [r]; }"
                     ::"r"(empty + 8 * s), "r"(lane) : "memory");
      }
    };
    // Named barrier 1 + g lets warpgroup g multiply. The one before it arrives there when it has issued its own tile.
    const int next = (group + 1) % P::Groups;
    for (int i = group; start + i * stride < turns; i += P::Groups) {
      tile.locate(start + i * stride);
      ahead(tile);
      FOR(half, T::Halves) FOR(j, P::TileColumns / 2) tile.sums[half][j] = 0; // which ends the last tile's use of registers
      FOR(half, T::Halves) settle(tile.sums[half]);
      Cursor<P::Stages> at{int((i64)i * T::Steps % P::Stages), int((i64)i * T::Steps / P::Stages % 2)};
      int before = 0;
      bool ready = false; // the stage in hand, which is asked after a step ahead
      if (i > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
      _Pragma("unroll 1") for (int step = 0; step < T::Steps; step++) {
        const int slot = at.slot;
        if (!ready) await(full + 8 * slot, at.parity);
        at.advance();
        ready = passed(full + 8 * at.slot, at.parity);
        const u32 boxes = stages + slot * T::Stage;
        beginProducts();
        FOR(part, 4) FOR(half, T::Halves) {
          P::mma(tile.sums[half], describe<P::AAlongK>(boxes, half, part), describe<P::BAlongK>(boxes, T::Halves, part));
        }
        commitProducts();
        awaitProducts<1>();
        if (step > 0) release(before);
        before = slot;
      }
      if (start + (i + 1) * stride < turns) asm volatile("bar.arrive %0, 256;" ::"r"(1 + next) : "memory");
      awaitProducts<0>();
      FOR(half, T::Halves) settle(tile.sums[half]);
      release(before);
      finish(tile);
    }
    tile.locate(start);
    end(tile);
  }
  if (P::Cluster > 1) meetCluster(); // a block's memory must last while the other signals it
}
