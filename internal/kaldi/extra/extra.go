// Package extra is what kiln train needs of package kaldi, and its users do not. That package sets these functions
// when it is initialised.
package extra

import (
	"context"
	"io"

	"github.com/kiln/kiln/train"
)

// MaxSplice is the most frames that a normalizer joins on either side.
const MaxSplice = 1 << 10

// Training is the further settings of a kaldi.Train.
type Training struct {
	// Workers, if it is over 1, makes the batch's size and the streams those of an update that so many share. This
	// Rank takes its part of them.
	Rank, Workers int
	// Save writes the best model, in place of the usual way.
	Save func(model func(io.Writer) error) error
	// OnSave is called, on another goroutine, each time that the best model's file has come to hold an epoch's.
	OnSave func(train.Report)
	// LeaveFinished leaves the files of a finished run to the caller, even if they are missing.
	LeaveFinished bool
	// OnStart gets the number of all the workers' streams, which is 0 for shuffled frames, and the size of their buffer.
	OnStart func(streams, buffer int)
}

var (
	// Option returns the kaldi.Option for the settings.
	Option func(Training) any
	// FromPrototype returns the *kaldi.Network of a prototype's text. Errors call it by the name.
	FromPrototype func(ctx context.Context, name, text string, seed int) (any, error)
	// Digest returns a short text that changes when a *kaldi.Corpus does, or a *kaldi.Network as it was read.
	Digest func(ctx context.Context, input any) (string, error)
	// WriteAsRead writes a *kaldi.Network with the values that it was read or made with.
	WriteAsRead func(w io.Writer, net any) error
	// TargetsDigest returns a short text that changes when any target or weight of a *kaldi.Corpus does.
	TargetsDigest func(ctx context.Context, corpus any) (string, error)
)
