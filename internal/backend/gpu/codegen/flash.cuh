
// What both passes of flash attention share. A head has 64 elements, and every product is 64 by 64 by 64: its left
// operand is in a warpgroup's registers, and its right one is a box.

typedef P::Element E;
typedef u32 Operand[4][4]; // a thread's part of a left operand
typedef float Sums[32];    // and of a result: at 4 * j + 2 * h + e, its warp's row lane / 4 + 8 * h, and column(j) + e

constexpr int QueryBlocks = (P::Queries + 63) / 64;
constexpr float Exponent = P::Scale * Log2E;
constexpr bool Drops = P::Threshold > 0;

// ByColumn has a number for each column of some Sums, in the order in which the lanes of a quad load them.
template <class X> using ByColumn = Pack<X, 4>[4][4];
template <class X> DEV X& ofColumn(Pack<X, 4> (&all)[4][4], int c) { return all[c / 16][c / 2 % 4].e[c / 8 % 2 * 2 + c % 2]; }

DEV int laneIndex() { return threadIdx.x % 32; }
DEV int column(int j) { return 8 * j + laneIndex() % 4 * 2; }

// fetchBox copies 64 rows of one head. Those past the end are zeros.
DEV void fetchBox(u32 to, const TensorMap& map, u32 barrier, int batch, int head, int row) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], [%2];"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(0), "r"(row), "r"(head), "r"(batch) : "memory");
}

// own returns the lane's address for moving one part of an operand, in boxes that hold 16 rows for each warp.
DEV u32 own(u32 boxes, int part) {
  return boxes + swizzled(threadIdx.x / 32 * 16 + laneIndex() % 16, laneIndex() / 16) ^ 32 * part;
}

DEV void loadOperand(Operand& a, u32 boxes) {
  FOR(part, 4) asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                            : "=r"(a[part][0]), "=r"(a[part][1]), "=r"(a[part][2]), "=r"(a[part][3])
                            : "r"(own(boxes, part)) : "memory");
}

// setPair rounds the elements 4 * j + 2 * h and the next of some sums into an operand.
DEV void setPair(Operand& a, int j, int h, const float (&x)[2]) { a[j / 2][j % 2 * 2 + h] = pack(E(), x[0], x[1]); }

// byRows sets sums to an operand times a box's transpose.
DEV void byRows(Sums& sums, const Operand& a, u32 box) {
  P::set<0>(sums, a[0], describe<true>(box, 0, 0));
  FOR(part, 4) if (part > 0) P::add<0>(sums, a[part], describe<true>(box, 0, part));
}

// byColumns adds an operand times a box to sums.
DEV void byColumns(Sums& sums, const Operand& a, u32 box) {
  FOR(part, 4) P::add<1>(sums, a[part], describe<false>(box, 0, part));
}

DEV void releaseByWarp(u32 barrier) {
  __syncwarp();
  if (laneIndex() == 0) arrive(barrier);
}

// storeRows writes the warp's 16 rows of some sums, each times its factor, as far as count. They pass through its own
// rows of some boxes.
DEV void storeRows(const Sums& sums, const float (&factor)[2], u8* boxes, E* first, i64 pitch, int count) {
  Operand rounded;
  FOR(j, 8) FOR(h, 2) setPair(rounded, j, h, {sums[4 * j + 2 * h] * factor[h], sums[4 * j + 2 * h + 1] * factor[h]});
  __syncwarp();
  FOR(part, 4) storeMatrices(own(sharedAddress(boxes), part), rounded[part]);
  __syncwarp();
  FOR(i, 4) {
    const int row = 4 * i + laneIndex() / 8, place = laneIndex() % 8;
    const Pack<u32, 4> x = *(const Pack<u32, 4>*)(boxes + swizzled(threadIdx.x / 32 * 16 + row, place));
    if (row < count) *(Pack<u32, 4>*)(first + row * pitch + 8 * place) = x;
  }
}

// A Turn is one of Each parts of the work on one of Units. Parts differ in length under a causal mask, and the longest,
// which is part 0, should start first. But that goes for P::Section units at a time, whose data stays in the L2 cache.
template <int Units, int Each> struct Turn {
  int unit, part;
  DEV explicit Turn(u32 ticket) {
    constexpr u32 Rest = (Units - 1) % P::Section + 1, Whole = Units - Rest;
    const u32 first = ticket / (P::Section * Each) * P::Section, at = ticket - first * Each;
    part = first < Whole ? at / P::Section : at / Rest;
    unit = first + (first < Whole ? at % P::Section : at % Rest);
  }
};

// Dropout keeps a weight if the product of three random odd numbers reaches P::Threshold: one for its query, one for its
// key's block of 64, and one for the key's place in that. Either pass can so find the mask, in two instructions a weight.
struct Draws {
  u32 salts[4];
  DEV Draws(const i64* seed, const i64* step) { if (Drops) philoxWords(salts, *seed, *step, 0, 0); }
  DEV u32 odd(int salt, u32 x) const {
    x = x * 0x9E3779B9u + salts[salt];
    x = (x ^ x >> 16) * 0x85EBCA6Bu;
    x = (x ^ x >> 13) * 0xC2B2AE35u;
    return x ^ x >> 16 | 1;
  }
  DEV u32 ofQuery(int head, int query) const { return odd(0, (u32)head * P::Queries + query); }
  DEV u32 ofBlock(int block) const { return odd(1, block); }
  DEV u32 ofPlace(int place) const { return odd(2, place); }
};

DEV bool hides(const E* bias, int batch, int key) {
  float x = 0;
  if (P::Biased && key < P::Keys) convert(x, bias[(i64)batch * P::BiasBatch + key]);
  return key >= P::Keys || x == minusInfinity();
}
