// Package safetensors reads and writes the safetensors format: the length of a JSON header as eight
// little-endian bytes, the header, and then the tensors' bytes with no gaps.
//
// [Read] streams, so it needs neither a file nor a size, and it takes memory only as bytes arrive.
// The caller owns what Read returns. [Write] does not change or keep its arguments.
// Both are safe to call from many goroutines.
package safetensors
