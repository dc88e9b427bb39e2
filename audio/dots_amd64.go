package audio

import "golang.org/x/sys/cpu"

var hasAVX2 = cpu.X86.HasAVX2 && cpu.X86.HasFMA

// fourDots is [fourDotsGo], but for rounding.
func fourDots(sums *[4]float32, a, b []float32, stride int) {
	if !hasAVX2 {
		fourDotsGo(sums, a, b, stride)
		return
	}
	_ = b[3*stride+len(a)-1] // The assembly checks nothing.
	fourDotsAVX2(sums, &a[0], &b[0], len(a), stride)
}

//go:noescape
func fourDotsAVX2(sums *[4]float32, a, b *float32, n, stride int)
