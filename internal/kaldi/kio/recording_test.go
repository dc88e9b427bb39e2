package kio

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/fuzztest"
)

func FuzzSpeechCodecs(f *testing.F) {
	f.Add([]byte("RIFF\x04\x00\x00\x00WAVEnext"))
	f.Add([]byte("RIFF\xff\xff\xff\xffWAVE"))
	f.Add([]byte("one\ttwo \r\nthree"))
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzztest.Bounded(t, 64*len(data), func() {
			keep := func(file []byte, v *[]byte) error { *v = file; return nil }
			for _, listed := range []bool{false, true} {
				var file []byte
				err := Recordings(listed, keep).Read(NewReader(bytes.NewReader(data)), &file)
				if !bytes.HasPrefix(data, file) || listed && (err != nil || len(file) != len(data)) {
					t.Errorf("got %q and %v", file, err)
				}
			}
			var words []string
			err := Words.Read(NewReader(bytes.NewReader(data)), &words)
			if err == nil && slices.ContainsFunc(words, func(w string) bool { return strings.ContainsAny(w, Spaces) }) {
				t.Errorf("got the words %q", words)
			}
		})
	})
}
