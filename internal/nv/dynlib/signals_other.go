//go:build !linux

package dynlib

// KeepSignals runs call. Only on Linux do NVIDIA's libraries damage Go's signal handlers.
func KeepSignals(call func()) { call() }
