
// Copies from memory to shared memory that a thread does not wait for.

// copyLater starts to copy a Pack. It has come when awaitCopies returns.
template <class X> DEV void copyLater(X& to, const void* from) {
#ifdef AMPERE
  const u32 at = __cvta_generic_to_shared(&to);
  if constexpr (sizeof(X) % 16 == 0) {
    FOR(i, sizeof(X) / 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                                        ::"r"(at + 16 * i), "l"((const u8*)from + 16 * i) : "memory");
    return;
  } else if constexpr (sizeof(X) == 4 || sizeof(X) == 8) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(at), "l"(from), "n"(sizeof(X)) : "memory");
    return;
  }
#endif
  copyPack(to, from);
}

// commitCopies ends a group of copies, and awaitCopies waits for all groups but the last few.
DEV void commitCopies() {
#ifdef AMPERE
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int Pending> DEV void awaitCopies() {
#ifdef AMPERE
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}
