// Package dynlib finds, opens and calls NVIDIA's shared libraries without cgo.
//
// [Open] looks for a library's versioned names in these sources, in order:
//
//  1. the folders in KILN_CUDA_PATH
//  2. the system loader's path
//  3. each CUDA toolkit
//  4. the active conda environment
//  5. pip's nvidia-* wheels, for VIRTUAL_ENV, the conda environment, the Python on PATH and the user
//
// Some file names hide their CUDA version, so mixing installs is a risk: the source that gave the first
// library moves up to second place for the rest. Libraries that come with the driver are looked for only
// in the first two sources and in the driver's own folders.
//
// A file that does not load, lacks a function or fails its [Spec]'s Check is passed over.
//
// The library that is chosen stays open until the process ends. A [Table] is filled in by one Open, which its
// owner must finish before any call; everything else is safe from many goroutines.
package dynlib
