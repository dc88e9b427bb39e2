
// An exact product of unsigned bytes by signed ones, as ir.IntegerMatMul defines it.
//
// A block of four warps makes 64 x 64 results, and a warp 32 x 32. The rows of both operands pass through shared memory,
// 16 words at a time. Each thread also sums one of those 128 rows, for the zero points.

template <bool SignedA> DEV int dotWithSigned(u32 a, u32 b, int sum) {
#ifdef __CUDA_ARCH__
  if (SignedA) asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  else asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
#else
  FOR(i, 4) sum = (u32)sum + (SignedA ? (i8)(a >> 8 * i) : (int)(a >> 8 * i & 255)) * (i8)(b >> 8 * i);
#endif
  return sum;
}

template <class P> DEV void multiplyIntegers(const u32* x, const u32* w, int xZero, const int* wZero, int* y) {
  enum { Side = 64, Step = 16, Words = (P::K + 3) / 4, Across = (P::N - 1) / Side + 1, Down = (P::M - 1) / Side + 1 };
  __shared__ u32 rows[2 * Side][Step + 4]; // of x, then of w; padded so that a warp's words are in different banks
  __shared__ int rowSums[2 * Side];
  const i64 item = blockIdx.x / Across / Down;
  const int firstRow = blockIdx.x / Across % Down * Side, firstColumn = blockIdx.x % Across * Side;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, part = lane % 4;
  const int row = warp / 2 * 32 + lane / 4, column = Side + warp % 2 * 32;
  int sums[2][4][4] = {}, rowSum = 0;
  u32 next[Step];
  auto fetch = [&](int start) {
    FOR(i, Step) {
      const int r = i % 8 * 8 + threadIdx.x / Step, word = start + threadIdx.x % Step;
      const u32* from = i < 8 ? x + (item * P::M + min(firstRow + r, P::M - 1)) * Words
                              : w + (item * P::N + min(firstColumn + r, P::N - 1)) * Words;
      next[i] = word < Words ? from[word] : 0;
    }
  };
  fetch(0);
  for (int start = 0; start < Words; start += Step) {
    FOR(i, Step) rows[i * 8 + threadIdx.x / Step][threadIdx.x % Step] = next[i];
    __syncthreads();
    if (start + Step < Words) fetch(start + Step);
    FOR(k, Step) {
      const u32 word = rows[threadIdx.x][(k + lane / 8) % Step];
      rowSum = warp < 2 ? dotWithSigned<false>(word, 0x01010101u, rowSum) : dotWithSigned<true>(word, 0x01010101u, rowSum);
    }
    FOR(half, 2) FOR(i, 2) FOR(j, 4) {
      int* c = sums[i][j];
#ifdef AMPERE
      const u32 *a = &rows[row + i * 16][half * 8 + part], *below = &rows[row + i * 16 + 8][half * 8 + part];
      const u32* b = &rows[column + j * 8 + lane / 4][half * 8 + part];
      asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
          : "r"(a[0]), "r"(below[0]), "r"(a[4]), "r"(below[4]), "r"(b[0]), "r"(b[4]));
#else
      FOR(e, 4) FOR(k, 8) {
        const u32 a = rows[row + i * 16 + e / 2 * 8][half * 8 + k];
        c[e] = dotWithSigned<false>(a, rows[column + j * 8 + part * 2 + e % 2][half * 8 + k], c[e]);
      }
#endif
    }
    __syncthreads();
  }
  rowSums[threadIdx.x] = rowSum;
  __syncthreads();
  FOR(i, 2) FOR(j, 4) FOR(e, 4) {
    const int r = row + i * 16 + e / 2 * 8, c = column + j * 8 + part * 2 + e % 2;
    const int m = firstRow + r, n = firstColumn + c - Side;
    if (m >= P::M || n >= P::N) continue;
    const u32 zero = wZero[item * P::N + n];
    y[(item * P::M + m) * P::N + n] = sums[i][j][e] + xZero * (P::K * zero - rowSums[c]) - zero * rowSums[r];
  }
}
