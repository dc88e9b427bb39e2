
// Reading the shared memory of the other blocks of a cluster, from compute capability 9.0.

// meetCluster waits for all the blocks, and for what they have written.
DEV void meetCluster() {
  __syncwarp();
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// leaveCluster waits until no block can still read this one's shared memory. It does not wait for stores.
DEV void leaveCluster() {
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// inBlock returns the same place in another block's shared memory.
template <class X> DEV const X* inBlock(int block, const X* p) {
  asm volatile("mapa.u64 %0, %0, %1;" : "+l"(p) : "r"(block) : "memory");
  return p;
}

// overCluster combines what each block has at one place, in the same order for all.
template <class Op, int Blocks, class X> DEV X overCluster(const X* part) {
  X x[1] = {*inBlock(threadIdx.x % Blocks, part)};
  along<Op, Blocks>(x, nullptr);
  return x[0];
}
