// Package audio reads recordings as float32 samples: WAV, FLAC and MP3, which it tells apart by their contents. It
// needs nothing else of kiln.
//
// [ReadFile] returns a whole recording. [Open] and [NewReader] return a [Reader], which streams one of any length in
// constant memory. [Stat] gives a recording's length, rate and channels without decoding it.
//
// Samples come as one channel, the mean of those stored, at the recording's own rate. [Channel], [Rate] and [Segment]
// choose otherwise. Full scale is 1, so a 16-bit sample is divided by 32,768. Resampling, MP3 and floating-point files
// can go beyond that.
//
// # Errors
//
// An error names the file, and the byte or the time of a fault in it. One that is cut short or damaged is an error, and
// the samples before the fault are still read. For another format, the error matches [ErrFormat] and gives the ffmpeg
// command that converts the file or, if there is no file to name, a pipe. The manual's page on audio lists the
// encodings and the limits.
//
// # Goroutines
//
// A Reader is for one goroutine at a time, and starts none. Any number can read the same file at once. Returned slices
// are the caller's, and no argument is kept or changed, but for an [Index] and the slice that [Reader.Read] fills.
package audio
