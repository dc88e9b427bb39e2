//go:build !amd64

package audio

func fourDots(sums *[4]float32, a, b []float32, stride int) { fourDotsGo(sums, a, b, stride) }
