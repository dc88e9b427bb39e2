package speechjob

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/speech"
	"github.com/kiln/kiln/internal/testing/audiotest"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/train"
)

// BenchmarkFromFiles trains the medium Conformer on WAV files of 12 s, and then on one batch that is on the GPU.
func BenchmarkFromFiles(b *testing.B) {
	const rate, files, utterances = 16000, 100, 2500
	eng, dir, text := enginetest.Open(b, "cuda"), b.TempDir(), strings.Repeat("bad cafe ", 8)+"egg"
	var list strings.Builder
	for i := range utterances {
		fmt.Fprintf(&list, `{"audio_filepath": "%d.wav", "text": %q}`+"\n", i%files, text)
	}
	contents, wav := map[string]string{"list": list.String()},
		string(audiotest.WAV(rate, 1, audiotest.Tones(rate, text)))
	for i := range files {
		contents[fmt.Sprint(i, ".wav")] = wav
	}
	writeFiles(b, dir, contents)
	c, err := (&dataFlags{}).open(b.Context(), dir+"/list")
	check(b, err)
	defer c.close()
	m, err := speech.NewConformer("medium", speech.Data{Texts: []string{text}, Longest: 12, Rate: rate})
	check(b, err)
	for _, u := range c.utterances {
		u.labels, err = m.Labels(u.text, u.length(rate))
		check(b, err)
	}
	l := layout{rate: rate, stride: m.Stride(), buckets: 1, seconds: m.Recipe().BatchSeconds, sharing: 1}
	source := l.batches(c.utterances, true)
	batch, err := source.read(b.Context(), source.plan(data.Epoch{})[0])
	for i := 0; err == nil && i < len(batch); i++ {
		batch[i], err = eng.Upload(batch[i])
	}
	check(b, err)
	bare := data.FromSeq(func(yield func([]*kiln.Array, error) bool) {
		for i := 0; i < source.count() && yield(batch, nil); i++ {
		}
	})
	step := func(src data.Source) time.Duration {
		reports, err := train.Fit(b.Context(), eng, taskOf(m, 1e-4), src, train.Epochs(3),
			train.Compile(kiln.WithPrecision(kiln.BF16)))
		check(b, err)
		return (reports[1].Elapsed + reports[2].Elapsed) / time.Duration(2*source.count())
	}
	for b.Loop() {
		read, alone := step(source), step(bare)
		b.ReportMetric(read.Seconds()*1000, "ms/step")
		b.ReportMetric(float64(alone)/float64(read), "of-bare")
	}
}
