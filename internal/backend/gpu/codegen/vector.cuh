
// A few rows times 16-bit weights [N, K], at the speed of memory.
//
// A block holds P::Columns whole rows of one weight in its registers. A team of P::Team threads shares K, and has P::Own
// of those rows. A weight that nothing in the step writes is fetched while the kernel before this one still runs.

template <class P> struct Vector {
  typedef typename P::Element E;
  enum { Warps = P::Team / 32 };
  Pack<E, 8> w[P::Own][P::Parts];

  // at returns where one of the thread's parts starts along K.
  DEV int at(int part) const { return (part * P::Team + threadIdx.x % P::Team) * 8; }
  DEV bool inside(int part) const { return P::K % (8 * P::Team) == 0 || at(part) < P::K; }

  // fetch loads the block's rows, from the first. There are count from there to the weight's end.
  DEV void fetch(const E* first, int count) {
    FOR(c, P::Own) FOR(j, P::Parts) {
      const E* from = first + (i64)min((int)threadIdx.x / P::Team * P::Own + c, count - 1) * P::K + (inside(j) ? at(j) : 0);
      fetchOnce(w[c][j], from);
    }
  }

  // multiply writes the block's columns of the result, of which count are left, from the first.
  DEV void multiply(const E* x, typename P::Result* first, int count) {
    __shared__ float sums[P::Rows][P::Columns][Warps];
    const int lane = threadIdx.x % 32;
    FOR(r, P::Rows) {
      float s[P::Own] = {};
      FOR(j, P::Parts) if (inside(j)) {
        float a[8], b[8];
        load(a, x + r * P::K + at(j));
        FOR(c, P::Own) {
          load(b, w[c][j].e);
          FOR(l, 8) s[c] = fmaf(a[l], b[l], s[c]);
        }
      }
      // Lanes swap halves of their sums until each has one, and the rest of the warp then adds to that.
      FOR(level, 5) {
        const int left = P::Own >> (level + 1), bit = 16 >> level;
        FOR(c, P::Own / 2) if (c < left) {
          const float low = s[c], high = s[c + left]; // a choice between the two places would index the registers
          s[c] = (lane & bit ? high : low) + __shfl_xor_sync(~0u, lane & bit ? low : high, bit);
        }
        if (left == 0) s[0] += __shfl_xor_sync(~0u, s[0], bit);
      }
      if (lane % (32 / P::Own) == 0) sums[r][threadIdx.x / P::Team * P::Own + lane / (32 / P::Own)][threadIdx.x / 32 % Warps] = s[0];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < P::Rows * P::Columns; i += 256) {
      const int r = i / P::Columns, c = i % P::Columns;
      float sum = 0;
      FOR(j, Warps) sum += sums[r][c][j];
      if (c < count) convert(first[(i64)r * P::Width + c], sum);
    }
  }
};
