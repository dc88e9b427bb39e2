// Package conformance is the one test suite that every back end must pass. It holds the CPU and the GPU to the
// float64 reference, and the reference's gradients to finite differences. It has no code but tests.
package conformance
