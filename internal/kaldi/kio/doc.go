// Package kio reads and writes Kaldi's objects (tokens, numbers, matrices, vectors, alignments and posteriors)
// in binary and in text, and opens its extended file names: "-", "command |", "| command" and "path:offset[range]".
//
// Functions that read an object fill a value of the caller's and reuse its slices; after an error its contents
// are unspecified. What they return never aliases the reader's buffer unless they say so. A size in a file is
// not trusted: memory is taken only as the bytes arrive. A reader does not wait for bytes beyond the object that it
// was asked for, so it can hold a conversation over a pipe. Functions that write neither change nor keep their
// arguments.
//
// A [Reader], [Writer], [Input] or [Output] belongs to one goroutine at a time. A [Codec] and an [Env] can be shared.
package kio
