
// A few rows times a matrix of 8 or 4 bits, at the speed of memory. ir.Quantized gives the layout.
//
// A block makes P::Halves half panels of the columns of P::Own rows. It rounds those rows to 8 bits, in runs of 32, and then
// multiplies integers. Four threads share a run, each with four of the matrix's rows.

// dot adds the products of four unsigned bytes by four signed ones.
DEV int dot(u32 a, u32 b, int sum) {
#ifdef __CUDA_ARCH__
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
#else
  FOR(i, 4) sum += (int)(a >> 8 * i & 255) * (signed char)(b >> 8 * i);
#endif
  return sum;
}

DEV u32 lowBytes(const u32 (&x)[4]) {
#ifdef __CUDA_ARCH__
  return __byte_perm(__byte_perm(x[0], x[1], 0x40), __byte_perm(x[2], x[3], 0x40), 0x5410);
#else
  return (x[0] & 255) | (x[1] & 255) << 8 | (x[2] & 255) << 16 | x[3] << 24;
#endif
}

template <class P> struct Quantized {
  typedef typename P::Element E;
  typedef typename P::Scale S;
  enum {
    Runs = P::K / 32, Words = P::Bits, Slots = 64, // a run has as many words as an element has bits
    Turns = (Runs + Slots - 1) / Slots, Held = Turns < 16 / Words ? Turns : 16 / Words,
  };
  const int block, width; // among those of its matrix; that one's rows
  const int firstHalf = block / P::Chunks * P::Halves, firstRow = block % P::Chunks * P::Own, slot = threadIdx.x / 4;
  Pack<u32, 4> codes[P::Halves][Held][Words];
  Pack<S, 4> scales[P::Halves][Held];

  // fetch loads the thread's part of the matrix, for the turns from one on.
  DEV void fetch(const u8* allCodes, const S* allScales, int turn) {
    FOR(h, P::Halves) FOR(t, Held) {
      const int half = min(firstHalf + h, (width - 1) / 16), lane = half % 2 * 16 + threadIdx.x % 4 * 4;
      const i64 run = (i64)(half / 2) * Runs + min((turn + t) * Slots + slot, Runs - 1);
      FOR(j, Words) fetchOnce(codes[h][t][j], allCodes + ((run * Words + j) * 32 + lane) * 4);
      scales[h][t] = *(const Pack<S, 4>*)(allScales + run / (P::Group / 32) * 32 + lane);
    }
  }

  // multiply writes the block's part of the matrix's columns of the result, which start at y.
  DEV void multiply(const E* x, const u8* allCodes, const S* allScales, E* y) {
    __shared__ Pack<u32, 4> rounded[P::Own][2][Runs];
    __shared__ float steps[P::Own][Runs], sums[8][P::Own][P::Halves * 16];
    __shared__ int offsets[P::Own][Runs];
    constexpr int All = P::Own * Runs, Together = All > 3 * Slots ? 4 : (All + Slots - 1) / Slots;
    for (int first = 0; first < All; first += Together * Slots) {
      const int part = threadIdx.x % 4;
      float a[Together][8], peak[Together] = {}, factor[Together];
      FOR(u, Together) {
        const int i = min(first + u * Slots + slot, All - 1);
        load(a[u], x + (i64)min(firstRow + i / Runs, P::Rows - 1) * P::K + i % Runs * 32 + part * 8);
        FOR(l, 8) peak[u] = k_max(peak[u], fabsf(a[u][l]));
      }
      FOR(level, 2) FOR(u, Together) peak[u] = k_max(peak[u], __shfl_xor_sync(~0u, peak[u], 1 << level));
      FOR(u, Together) factor[u] = peak[u] > 1e-30f ? 127 / peak[u] : 0;
      u32 words[Together][2];
      int total[Together] = {};
      FOR(u, Together) FOR(j, 2) {
        u32 code[4]; // in the lowest byte, where the sum leaves it rounded
        FOR(l, 4) code[l] = __float_as_uint(a[u][4 * j + l] * factor[u] + 0x1.8p23f);
        words[u][j] = lowBytes(code), total[u] = dot(0x01010101, words[u][j], total[u]);
      }
      FOR(level, 2) FOR(u, Together) total[u] += __shfl_xor_sync(~0u, total[u], 1 << level);
      FOR(u, Together) {
        const int i = first + u * Slots + slot, r = i / Runs, run = i % Runs;
        if (i >= All) continue;
        FOR(j, 2) rounded[r][part / 2][run].e[part % 2 * 2 + j] = words[u][j];
        const float step = peak[u] * (1.f / 127) + (peak[u] - peak[u]); // NaN, if the codes mean nothing
        if (part == 0) steps[r][run] = step, offsets[r][run] = -total[u] * (1 << (P::Bits - 1));
      }
    }
    __syncthreads();

    float s[P::Own][P::Halves * 4] = {};
    _Pragma("unroll 1") for (int turn = 0; turn < Turns; turn += Held) {
      if (turn > 0) fetch(allCodes, allScales, turn);
      FOR(t, Held) {
        const int run = (turn + t) * Slots + slot;
        if (run >= Runs) continue;
        FOR(r, P::Own) {
          const Pack<u32, 4> a[2] = {rounded[r][0][run], rounded[r][1][run]};
          FOR(h, P::Halves) FOR(c, 4) {
            int sum = offsets[r][run], high = 0; // the upper four bits are taken where they lie
            FOR(j, 8) {
              const u32 word = codes[h][t][j * Words / 8].e[c], x = a[j / 4].e[j % 4];
              if (P::Bits == 4 && j % 2 == 1) high = dot(word & 0xf0f0f0f0, x, high);
              else sum = dot(P::Bits == 8 ? word : word & 0x0f0f0f0f, x, sum);
            }
            sum += high >> 4;
            float scale;
            convert(scale, scales[h][t].e[c]);
            s[r][4 * h + c] = fmaf((float)sum, scale * steps[r][run], s[r][4 * h + c]);
          }
        }
      }
    }
    FOR(r, P::Own) { // lanes swap halves of their sums until each has one
      int first = 0;
      FOR(level, 3) {
        const int left = P::Halves * 2 >> level, bit = 16 >> level;
        const bool upper = threadIdx.x & bit;
        FOR(c, P::Halves * 2) if (c < left) {
          const float low = s[r][c], high = s[r][c + left];
          s[r][c] = (upper ? high : low) + __shfl_xor_sync(~0u, upper ? low : high, bit);
        }
        if (left == 0) s[r][0] += __shfl_xor_sync(~0u, s[r][0], bit);
        first += upper * left;
      }
      if (P::Halves > 1 || threadIdx.x % 8 < 4) FOR(c, (P::Halves + 1) / 2) {
        sums[threadIdx.x / 32][r][(first + c) / 4 * 16 + threadIdx.x % 4 * 4 + (first + c) % 4] = s[r][c];
      }
    }
    __syncthreads();
    const int r = threadIdx.x / (P::Halves * 16), own = threadIdx.x % (P::Halves * 16), column = firstHalf * 16 + own;
    if (r >= P::Own || firstRow + r >= P::Rows || column >= width) return;
    float sum = 0;
    FOR(warp, 8) sum += sums[warp][r][own];
    convert(y[(i64)(firstRow + r) * P::Width + column], sum);
  }
};
