//go:build !amd64

package simd

// secondLevelCache returns 0: the size is not known.
func secondLevelCache() int { return 0 }

// pause is a moment's wait in a polling loop, which needs no instruction here.
func pause() {}
