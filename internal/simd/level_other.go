//go:build !amd64

package simd

func machineLevels() []*level { return []*level{&goLevel} }

func secondLevelCache() int { return 0 }

func pause() {}
