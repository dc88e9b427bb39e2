// Package generate runs a decoder for many requests at once. They join and leave a running batch, over a paged cache.
//
// One goroutine schedules. In each round it feeds one chunk of the oldest prompt that is not yet in the cache, and then
// one token of every other sequence. Pages are taken as sequences grow. When none is left, the newest sequence gives
// its own back, and is later fed again from its start.
//
// Tokens are drawn on the device and stay there as the next step's input, so on a GPU a step is queued before the
// tokens of the one before have arrived. A request's tokens depend on its own seed, and on others only by rounding.
//
// An [Engine] is safe to use from many goroutines. A caller that reads slowly holds up no other.
package generate
