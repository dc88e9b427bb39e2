// Package batch lays utterances out as blocks of a few fixed shapes, so that a thousand lengths need no more programs
// than one does.
//
// A [Block] is what a run takes. [Pools] makes blocks for a [Shuffler], which deals frames out on the device; [Whole]
// and [Chunks] make them for models that read frames in order; a [Mapper] takes utterances through a network.
//
// Each of these belongs to one goroutine at a time. An utterance that has been handed over must not be changed, and a
// block that an iterator yields is valid until the next.
package batch
