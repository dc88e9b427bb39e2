package kio

import (
	"bytes"
	"io"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kiln/kiln/internal/testing/fuzztest"
)

// fuzzCodec checks that skipping agrees with reading, that neither takes undue memory, and that what was read can
// be written and read again.
func fuzzCodec[T any](t *testing.T, codec *Codec[T], data []byte) {
	var v T
	var rows int
	var readErr, skipErr error
	reader, skipper := NewReader(bytes.NewReader(data)), readerAt(data)
	fuzztest.Bounded(t, 64*len(data), func() {
		rows, skipErr = codec.Skip(skipper)
		readErr = codec.Read(reader, &v)
	})
	if readErr != nil {
		return
	}
	if skipErr != nil || rows != codec.rows(&v) || reader.Offset() != skipper.Offset() {
		t.Fatalf("read %d rows up to %d, but skipped %d up to %d: %v",
			codec.rows(&v), reader.Offset(), rows, skipper.Offset(), skipErr)
	}
	if codec.foreign {
		return
	}
	if again, err := decodeWith(codec, string(encode(t, codec, v, true))); err != nil ||
		!cmp.Equal(v, again, cmpopts.EquateNaNs(), cmpopts.EquateEmpty()) {
		t.Fatalf("got %v, %v; want %v", again, err, v)
	}
}

func FuzzCodecs(f *testing.F) {
	for _, c := range badObjects {
		f.Add([]byte(c.data))
	}
	for _, method := range []Compression{SpeechFeature, TwoByte, OneByte} {
		f.Add(encode(f, Compressed(method), features(3, 2), true))
	}
	f.Add(encode(f, Posteriors, Posterior{[]Pair{{1, 0.5}, {2, 0.5}}, []int{2, 2}}, true))
	for _, seed := range []string{
		"[ 1 0.5 2 0.5 ] [ ]\n", "\xff\xfe[\x001\x00]\x00", "\x00\x00\x00\x011234\x00\x04\x00\x09data",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if plain, err := Decode(bytes.NewReader(data)); err == nil {
			data, _ = io.ReadAll(plain) // what comes before any damage is as good as other bytes
		}
		for _, codec := range []*Codec[Matrix]{Matrices, HTK, Sphinx} {
			fuzzCodec(t, codec, data)
		}
		fuzzCodec(t, DoubleVectors, data)
		fuzzCodec(t, IntVectors, data)
		fuzzCodec(t, IntLists, data)
		fuzzCodec(t, Posteriors, data)
		fuzzCodec(t, Targets(PosteriorForm), data)
		fuzzCodec(t, Floats, data)
	})
}
