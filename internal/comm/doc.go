// Package comm connects the workers of a job, and detects their failures.
//
// Data moves through a transport: plain memory inside a process, NCCL between GPUs, MPI otherwise. Between
// processes a control plane, with its hub in rank 0, connects the ranks, receives their heartbeats, and tells all of
// them when one fails. It carries no data.
//
// A [Worker] is safe from many goroutines, but every rank must begin the same collectives in the same order.
// A collective keeps no memory of its caller's, unless it fails.
package comm
