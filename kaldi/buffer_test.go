package kaldi

import (
	"testing"

	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/testing/testenv"
)

// BenchmarkReading measures how fast the host can supply shuffled buffers.
func BenchmarkReading(b *testing.B) {
	b.Chdir(testenv.Shared(b, "data", "speech"))
	corpus, err := OpenCorpus(b.Context(), "scp:train/feats.shuffled.scp", "ark:train/ali.ark")
	if err != nil {
		b.Fatal(err)
	}
	defer corpus.Close()
	s := steps{
		&shuffler{layout: layout{5, 32768, 5, corpus.Dim(), 103, corpus.form}, batch: 256}, corpus, true,
		new(feed.Left),
	}
	b.ReportAllocs()
	for e := (feed.Epoch{}); b.Loop(); e.Number++ {
		if err := s.load(b.Context(), e, func(*buffer) bool { return true }); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(corpus.Frames())*float64(b.N)/b.Elapsed().Seconds(), "frames/s")
}
