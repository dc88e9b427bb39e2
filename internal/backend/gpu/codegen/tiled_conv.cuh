
// A convolution as a term of the tiled product. A has a row for each window, and K runs through the taps and, within
// one, the channels. The copy engine gathers 64 windows' pixels at a tap, with zeros for the padding. B is the weight,
// whose map has the axes input channels, output channels and taps.

struct Axis { int out, first, size, stride, dilation; };

template <class W> struct ConvTerm {
  const TensorMap *a, *b;
  int steps;

  template <bool> DEV void copyLeft(u32 to, u32 barrier, u32 row, u32 step) const {
    int at[W::Rank];
    u16 offset[W::Rank];
    const u32 channel = step % (steps / W::Taps) * 64;
    u32 tap = step / (steps / W::Taps);
    FOR(i, W::Rank) {
      const Axis x = W::axis(i);
      at[i] = x.first + row % x.out * x.stride, offset[i] = tap % x.size * x.dilation;
      row /= x.out, tap /= x.size;
    }
#define GATHER(rank, places) "cp.async.bulk.tensor." rank ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes" \
    " [%0], [%1, {%3, " places ::"r"(to), "l"(a), "r"(barrier), "r"(channel), "r"(row)
    if constexpr (W::Rank == 1) {
      asm volatile(GATHER("3d", "%5, %4}], [%2], {%6};"), "r"(at[0]), "h"(offset[0]) : "memory");
    } else if constexpr (W::Rank == 2) {
      asm volatile(GATHER("4d", "%5, %6, %4}], [%2], {%7, %8};"), "r"(at[0]), "r"(at[1]), "h"(offset[0]), "h"(offset[1])
                   : "memory");
    } else {
      asm volatile(GATHER("5d", "%5, %6, %7, %4}], [%2], {%8, %9, %10};"), "r"(at[0]), "r"(at[1]), "r"(at[2]),
                   "h"(offset[0]), "h"(offset[1]), "h"(offset[2]) : "memory");
    }
  }

  template <bool AlongK, int Blocks> DEV void copyRight(u32 to, u32 barrier, int column, u32 step) const {
    const int channel = step % (steps / W::Taps) * 64, tap = step / (steps / W::Taps);
    const int x = AlongK ? channel : column, y = AlongK ? column : channel, z = W::Flipped ? W::Taps - 1 - tap : tap;
    if (Blocks == 1) {
      asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                   " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(to), "l"(b), "r"(barrier), "r"(x), "r"(y), "r"(z) : "memory");
    } else {
      asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                   " [%0], [%1, {%3, %4, %5}], [%2], %6;"
                   ::"r"(to), "l"(b), "r"(barrier), "r"(x), "r"(y), "r"(z), "h"((u16)((1 << Blocks) - 1)) : "memory");
    }
  }
};
