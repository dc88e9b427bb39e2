// Package data feeds examples to training.
//
// A [Source] is opened once for each [Epoch], and yields tuples of arrays. [FromArrays], [FromSlice], [FromSeq],
// [FromTokens] and [OpenImages] make sources of examples; [Shuffle], [Batch] and [Prefetch] wrap one, usually in that
// order:
//
//	src := data.Prefetch(data.Batch(data.Shuffle(data.FromArrays(images, labels)), 64), 2)
//
// What an epoch yields follows from the Epoch alone, which is what lets a run be repeated, split among workers and
// continued. An argument that makes no sense is an error from the first epoch that is read.
//
// [ReadIDX], [ReadNPY] and [ReadImage] read single files. They take memory for what a file holds, not for what its
// header claims, and their errors name the file if the reader is an *os.File.
//
// Images stay bytes until they are on the device. [RandomCrop], [RandomFlip], [Normalize] and [RandomErase] are
// layers, to be traced in front of a model, and draw their random numbers from the engine.
//
// The sources here hold no state, so many goroutines may open one at once, if the functions that it was given allow
// that. The arrays that a source yields may share memory with its data: keep them as long as you like, but do not
// change them.
package data
