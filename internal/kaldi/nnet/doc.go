// Package nnet holds Kaldi's nnet1 models as plain data. It reads and writes them, in binary and in text,
// makes them from prototypes, and describes them as nnet-info does. It computes nothing with them.
//
// A prototype and a seed give the weights that Kaldi's nnet-initialize gives on Linux, to within rounding.
//
// The caller owns the networks that are returned, and no two of their parts share memory. A network may be
// read from many goroutines while none changes it. What is read has passed [Network.Check], and so must what is
// written.
//
// Each type of component is described once, in the table in kinds.go.
package nnet
