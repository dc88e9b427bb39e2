package kaldi

import (
	"cmp"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/layers"
	"github.com/kiln/kiln/internal/kaldi/nnet"
)

// transformRNG is a second counter for an engine's random numbers, for a transform that drops values out. A run that
// goes on from a checkpoint transforms some frames again, which must draw what they did before, and must not move the
// steps' counter. A nil one does nothing.
type transformRNG struct {
	eng     *kiln.Engine
	counter *kiln.Var
	other   *kiln.Array // the count that the engine does not have
}

func newTransformRNG(eng *kiln.Engine, transform layers.Chain) *transformRNG {
	if !transform.Has(nnet.Dropout) {
		return nil
	}
	return &transformRNG{
		eng: eng, counter: eng.RandomState().Filter(func(name string, _ *kiln.Var) bool { return name == "step" }).
			At(0),
	}
}

// set starts from a place in an epoch. The steps count up from 0, so these counts are negative.
func (d *transformRNG) set(epoch int, place int64) {
	if d != nil {
		d.other = kiln.Scalar(-int64(epoch+1)<<32 + place)
	}
}

// swap gives the engine the other counter for the length of a call.
func (d *transformRNG) swap(call func() error) error {
	if d == nil {
		return call()
	}
	if err := d.exchange(); err != nil {
		return err
	}
	err := call()
	return cmp.Or(d.exchange(), err)
}

func (d *transformRNG) exchange() error {
	now, err := d.eng.Get(d.counter)
	if err == nil {
		err, d.other = d.eng.Set(d.counter, d.other), now
	}
	return err
}
