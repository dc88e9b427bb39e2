// Package cudnn binds cuDNN 9's graph API, for convolutions and fused attention.
//
// Describe the work as a [Conv] or an [Attention], take one of its [Plans], and [Plan.Run] it as often as
// needed, in a capture too. [Plan.MarshalBinary] and [Restore] carry a plan to a later process.
//
// # Ownership
//
// The caller owns handles and plans and destroys them. A plan may own compiled kernels, so it must outlive the
// runs that are queued and the graphs that captured one. Those also keep the addresses that they were given,
// the workspace's too; runs that may overlap need separate workspaces. No result may overlap an input.
//
// # Goroutines
//
// Every call needs the handle's context current, and so a locked thread. A handle serves one goroutine at a
// time. A plan is safe from many, and runs with any handle of the context that it was made in.
package cudnn
