package speechjob

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/speech"
	"github.com/kiln/kiln/internal/testing/audiotest"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/speechtest"
	"github.com/kiln/kiln/onnx"
)

func TestExportedConformer(t *testing.T) {
	m, err := speech.NewConformer("tiny", speech.Data{Texts: []string{"abc"}, Rate: 8000})
	check(t, err)
	var weights bytes.Buffer
	check(t, enginetest.Open(t, "cpu").Save(&weights, m.Vars()))
	dir := t.TempDir()
	config := bytes.Replace(m.Files["config.json"], []byte(`"blocks": 4`), []byte(`"blocks": 1`), 1)
	writeFiles(t, dir, map[string]string{"config.json": string(config), "model.safetensors": weights.String()})
	checkExport(t, dir)
}

// checkExport gives an exported model a recording with junk after its length, and the model itself the recording alone.
func checkExport(t *testing.T, dir string) {
	eng, con := enginetest.Open(t, "cpu"), job.NewConsole(io.Discard, io.Discard)
	var file bytes.Buffer
	check(t, new(Kind).Export(t.Context(), job.Request{Console: con, Network: dir}, eng, &file))
	exported, err := onnx.Read(&file)
	check(t, err)
	m, err := speech.Open(t.Context(), dir, con.Log)
	check(t, err)
	check(t, m.Load(t.Context(), eng))

	samples := audiotest.Tones(m.Rate(), "cab")
	want := enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		scores, _ := m.Network.(*speech.CTC).LogProbabilities(in[0], in[1])
		return []kiln.Tensor{scores}
	}, []*kiln.Array{kiln.NewArray(samples, 1, len(samples)), kiln.NewArray([]int32{int32(len(samples))})})[0]
	padded := append(slices.Clone(samples), slices.Repeat([]float32{0.9}, 5*m.Stride())...)
	frames := want.Shape()[1]
	got := enginetest.Run(t, eng, func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		out := exported.Apply(g, in...)
		return []kiln.Tensor{out[0].Slice(1, 0, frames), out[1]}
	}, []*kiln.Array{
		kiln.NewArray(padded, 1, len(padded)/m.Stride(), m.Stride()), kiln.NewArray([]int64{int64(len(samples))}),
	})
	enginetest.Near(t, "the scores", got[0], want, 1e-4)
	enginetest.Near(t, "the frames", got[1], kiln.NewArray([]int64{int64(frames)}), 0)
}

func TestExportedWav2vec2(t *testing.T) { checkExport(t, speechtest.Write(t, speechtest.Wav2vec2)) }
