
// A long row waits in shared memory from one pass to the next.

extern __shared__ uint4 keptRow[];

// copyLater starts to copy a Pack there from memory. It has come when awaitCopies returns.
template <class X> DEV void copyLater(X& to, const void* from) {
#ifdef AMPERE
  if constexpr (sizeof(X) % 16 == 0) {
    FOR(i, sizeof(X) / 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                                        ::"r"((u32)__cvta_generic_to_shared(&to) + 16 * i), "l"((const u8*)from + 16 * i) : "memory");
    return;
  }
#endif
  copyPack(to, from);
}

DEV void awaitCopies() {
#ifdef AMPERE
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
