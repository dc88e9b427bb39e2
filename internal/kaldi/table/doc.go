// Package table reads and writes Kaldi's tables: archives ("ark:") and lists of where objects lie ("scp:").
//
// A [Reader] goes through a table in order, and a [Writer] makes one. A [Lookup] finds entries by key, reading
// no more of a stream than it must. An [Index] knows every entry, and reads them in any order from many
// goroutines; the other three belong to one goroutine at a time. Each is opened with the [kio.Codec] of its
// objects, and must be closed. The context given at opening covers the table's whole life.
//
// Reads fill a value of the caller's and reuse its slices, and the table keeps no reference to it.
// Errors name the file, the utterance or the line, and the cause.
package table
