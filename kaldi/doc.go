// Package kaldi trains and scores the acoustic models of Kaldi's nnet1 on data in Kaldi's tables.
//
// A [Corpus] is features and their targets, read through an index in any order. A [Network] is an nnet1 model as an
// ordinary kiln model. [Train] and [Evaluate] bring the two together, as Kaldi's trainers and their scheduler do;
// either can also be used on its own, in a loop of yours.
//
// A [Reader], a [Lookup] and a [Writer] give tables entry by entry. Each is for one goroutine at a time.
//
// Files and tables are named as in Kaldi: "scp:feats.scp", "ark:ali.ark", "ark:gunzip -c ali.gz |". A command in a
// name that you pass is run by the shell. One that is named inside a file is refused without [TrustFiles].
//
// Corpora and networks are safe to use from many goroutines. A network holds no trained values: those are an
// engine's. An [Option] that a function does not have, or a value that makes no sense, is an error.
package kaldi
