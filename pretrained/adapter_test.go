package pretrained_test

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/modeltest"
	"github.com/kiln/kiln/pretrained"
)

const baseFile = "kiln_base.json"

// tuneAdapter returns the folders of a new encoder, and of an adapter for its embeddings.
func tuneAdapter(t *testing.T, opts ...pretrained.Option) (base, adapter string) {
	t.Helper()
	config := modeltest.Encoders["bert"].With(modeltest.Config{"architectures": []string{"BertModel"}})
	base, adapter = modeltest.Write(t, config), t.TempDir()
	examples := []pretrained.Example{{Query: "aaaa", Positive: "bb"}, {Query: "zzz", Positive: "y"}}
	_, err := pretrained.Tune(t.Context(), enginetest.Open(t, "cpu"), base, examples, adapter,
		append(opts, pretrained.LoRA(2), pretrained.Logger(slog.New(slog.DiscardHandler)))...)
	check(t, err)
	return base, adapter
}

func embedding(t *testing.T, name string, opts ...pretrained.Option) []float32 {
	t.Helper()
	vectors, err := load(t, name, opts...).Embed(t.Context(), []string{"a kiln"})
	check(t, err)
	return vectors[0]
}

func readFile(t *testing.T, dir, name string) []byte {
	t.Helper()
	contents, err := os.ReadFile(filepath.Join(dir, name))
	check(t, err)
	return contents
}

func TestAnAdapterKeepsItsBasesQuantization(t *testing.T) {
	base, adapter := tuneAdapter(t, pretrained.Quantize(4))
	weights := readFile(t, base, "model.safetensors")
	var got, want any
	check(t, json.Unmarshal(readFile(t, adapter, baseFile), &got))
	check(t, json.Unmarshal(
		fmt.Appendf(nil, `{"version": 1, "bits": 4, "files": {"model.safetensors": {"size": %d, "crc32c": %d}}}`,
			len(weights), crc32.Checksum(weights, crc32.MakeTable(crc32.Castagnoli))), &want))
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the record is %v, want %v", got, want)
	}

	usual, inEight := embedding(t, adapter), embedding(t, adapter, pretrained.Quantize(8))
	check(t, os.Remove(filepath.Join(adapter, baseFile)))
	near(t, "by default", usual, embedding(t, adapter, pretrained.Quantize(4)), 0)
	near(t, "with the option", inEight, embedding(t, adapter, pretrained.Quantize(8)), 0)
	if plain := embedding(t, adapter); slices.Equal(plain, usual) || slices.Equal(plain, inEight) {
		t.Error("with no record, the base is still quantized")
	}
}

func TestAnAdapterNoticesAChangedBase(t *testing.T) {
	base, adapter := tuneAdapter(t)
	want, weights := embedding(t, adapter), readFile(t, base, "model.safetensors")
	path := filepath.Join(base, "model.safetensors")
	info, err := os.Stat(path)
	check(t, err)
	replace := func(contents []byte) {
		check(t, os.WriteFile(path, contents, 0o666))
		check(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
	}
	refused := func(cause string) {
		t.Helper()
		for _, opts := range [][]pretrained.Option{nil, {pretrained.Quantize(8)}} {
			eng := enginetest.Open(t, "cpu")
			_, err := pretrained.Load(t.Context(), eng, adapter, opts...)
			wantError(t, err, "the adapter "+adapter+" was tuned over "+base, cause, "Put the old weights back")
			if inUse, _ := eng.Memory(); inUse > 0 {
				t.Errorf("after the error, %d bytes are in use", inUse)
			}
		}
	}

	for _, at := range []int{len(weights) / 3, len(weights) - 2} {
		changed := slices.Clone(weights)
		changed[at] ^= 1
		replace(changed)
		refused("model.safetensors has other contents")
	}
	replace(readFile(t, modeltest.Write(t, modeltest.Encoders["bert"].With(modeltest.Config{"vocab_size": 301})),
		"model.safetensors"))
	refused(fmt.Sprintf("model.safetensors had %d bytes, and has ", len(weights)))

	check(t, os.Rename(path, filepath.Join(base, "shard.safetensors")))
	modeltest.WriteJSON(t, base, "model.safetensors.index.json",
		map[string]any{"weight_map": map[string]string{"any": "shard.safetensors"}})
	refused("they are no longer in model.safetensors")

	check(t, os.WriteFile(path, weights, 0o666))
	near(t, "over the old weights, written anew", embedding(t, adapter), want, 0)

	weights[len(weights)-2] ^= 1
	replace(weights)
	modeltest.WriteJSON(t, adapter, baseFile, map[string]any{"version": 1})
	near(t, "with no files in the record", embedding(t, adapter), want, 0.01)
}

func TestABadRecordOfABaseIsNamed(t *testing.T) {
	_, adapter := tuneAdapter(t)
	for record, want := range map[string]string{
		`{"version": 2, "files": []}`: "it is of version 2, and this kiln reads 1",
		`{"version": 1, "bits": 3}`:   "bits is 3, and must be 8 or 4",
		`{"version": 1, `:             "at byte 15",
	} {
		check(t, os.WriteFile(filepath.Join(adapter, baseFile), []byte(record), 0o666))
		_, err := pretrained.Load(t.Context(), enginetest.Open(t, "cpu"), adapter)
		wantError(t, err, baseFile+": "+want)
	}
}
