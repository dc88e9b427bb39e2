package simd

import "golang.org/x/sys/unix"

func adviseHugePages(memory []byte) {
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // A kernel that refuses leaves ordinary pages, which work.
}
