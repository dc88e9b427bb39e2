package textmodel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// The files of an adapter, as PEFT saves one. It has no place for the labels of a new head, so HeadFile is the
// config.json of the base with that head.
const (
	AdapterConfigFile = "adapter_config.json"
	AdapterFile       = "adapter_model.safetensors"
	HeadFile          = "head_config.json"

	peftPrefix = "base_model.model."
)

// adapterConfig is adapter_config.json.
type adapterConfig struct {
	Type       string  `json:"peft_type"`
	Task       string  `json:"task_type"`
	Base       string  `json:"base_model_name_or_path"`
	Revision   *string `json:"revision"`
	Rank       int     `json:"r"`
	Alpha      float64 `json:"lora_alpha"`
	Stabilized bool    `json:"use_rslora"`
	Transposed bool    `json:"fan_in_fan_out"`
	Start      any     `json:"init_lora_weights"`
	Targets    any     `json:"target_modules"`
	Whole      any     `json:"modules_to_save"`
}

// fixedAdapter is as fixedSettings.
var fixedAdapter = map[string]any{
	"peft_type": "LORA", "use_dora": false, "use_qalora": false, "lora_bias": false, "layer_replication": nil,
	"rank_pattern": map[string]any{}, "alpha_pattern": map[string]any{}, "alora_invocation_tokens": nil,
}

func (a *adapterConfig) scale() float64 {
	if a.Stabilized {
		return a.Alpha / math.Sqrt(float64(a.Rank))
	}
	return a.Alpha / float64(a.Rank)
}

// openBase reads an adapter's settings, and finds the model that they name.
func (f *Folder) openBase(ctx context.Context) (*adapterConfig, *Folder, error) {
	const maxRank = 1 << 12
	var given map[string]json.RawMessage
	a := &adapterConfig{Rank: 8, Alpha: 8}
	if err := f.readJSON(ctx, AdapterConfigFile, a, &given); err != nil {
		return nil, nil, err
	}
	start, named := a.Start.(string)
	err := checkFixed(given, fixedAdapter)
	switch {
	case err != nil:
	case named && !slices.Contains([]string{"gaussian", "eva", "orthogonal"}, start):
		err = lacks("init_lora_weights is %q, which changes the base's weights, and kiln does not support it", start)
	case a.Rank < 1 || a.Rank > maxRank:
		err = fmt.Errorf("r is %d, and must be from 1 to %d", a.Rank, maxRank)
	case a.Base == "":
		err = errors.New("it has no base_model_name_or_path")
	case f.log == nil:
		err = errors.New("an adapter's base is not in this file system: merge the two with kiln export")
	}
	if err != nil {
		return nil, nil, f.fault(AdapterConfigFile, err)
	}
	if f.base == nil {
		name := a.Base
		if a.Revision != nil {
			name += "@" + *a.Revision
		}
		f.base, err = Find(ctx, name, f.log)
	}
	if err != nil {
		return nil, nil, f.fault(AdapterConfigFile, fmt.Errorf("its base: %w", err))
	}
	return a, f.base, nil
}

// readAdapted is [Folder.Read] for an adapter. Its tensors join the base's, under the base's names.
func (f *Folder) readAdapted(ctx context.Context) (*Checkpoint, error) {
	adapter, base, err := f.openBase(ctx)
	if err != nil {
		return nil, err
	}
	ck, err := base.readWhole(ctx)
	if err != nil {
		return nil, err
	}
	ck.adapterFolder = f
	ck.record, err = f.readBaseRecord(ctx)
	if err == nil {
		err = ck.checkBaseSizes()
	}
	if err != nil {
		return nil, err
	}
	if f.Has(HeadFile) {
		text, err := f.readText(ctx, HeadFile)
		if err != nil {
			return nil, err
		}
		if err := ck.reconfigure(text); err != nil {
			return nil, f.fault(HeadFile, err)
		}
	}
	if err := f.Fetch(ctx, AdapterFile); err != nil {
		return nil, err
	}
	own := &Checkpoint{folder: f, tensors: map[string]stored{}}
	if err := own.readHeader("", AdapterFile); err != nil {
		return nil, f.fault(AdapterFile, err)
	}
	head, classifies := own.tensors[peftPrefix+ck.Config.family.classifier[1]+".weight"]
	if classifies && !ck.Config.Decoder() && head.rows != len(ck.Config.Labels) {
		var labels []string // by transformers' default names
		for i := range min(head.rows, MaxLabels) {
			labels = append(labels, fmt.Sprint("LABEL_", i))
		}
		if err := ck.SetHead(labels); err != nil {
			return nil, f.fault(AdapterFile, err)
		}
	}
	root := ck.root()
	ck.adapter = adapter
	under := func(name string) string { return ck.under(root, strings.TrimPrefix(name, peftPrefix)) }
	for name, t := range own.tensors {
		ck.tensors[under(name)] = t
	}
	used := maps.Collect(kiln.Vars(New(ck, ck.Type)).All())
	for _, name := range slices.Sorted(maps.Keys(own.tensors)) {
		if used[under(name)] == nil && !strings.Contains(name, "pooler.") {
			return nil, f.fault(AdapterFile, lacks("kiln has no place for %s in %s", name, base.Name))
		}
	}
	return ck, nil
}

// Adapted reports whether the model is a base with an adapter.
func (ck *Checkpoint) Adapted() bool { return ck.adapter != nil }

// adapt gives a new layer the adapter that the files have for it, if they have one.
func (ck *Checkpoint) adapt(path string, l *Linear) {
	if ck.Adapted() && ck.has(path+".lora_A.weight") {
		l.Adapt(ck.adapter.Rank, nn.Scale(ck.adapter.scale()))
	}
}

// loraScale is the alpha of a new adapter over its rank.
const loraScale = 2

// AddAdapters gives each linear layer of the blocks a new adapter. It returns the variables to train, which include a
// classifier's head, under PEFT's names; and adapter_config.json.
func (m *Model) AddAdapters(ck *Checkpoint, rank int) (*kiln.VarSet, []byte, error) {
	var targets, whole []string
	for _, path := range slices.Sorted(maps.Keys(m.Layers)) {
		switch l, _ := m.Layers[path].(*Linear); {
		case l == nil:
		case m.Config.Labels != nil && (l == m.hidden || l == m.output):
			if !strings.HasPrefix(path, "classifier.") { // which is one module
				whole = append(whole, path)
			}
		case strings.HasPrefix(path, ck.root()+m.Config.family.names.blocks+"."):
			l.Adapt(rank, nn.Scale(loraScale))
			targets = append(targets, path)
		}
	}
	a := adapterConfig{
		Type: "LORA", Task: "FEATURE_EXTRACTION", Rank: rank, Alpha: loraScale * float64(rank), Start: true,
		Transposed: m.Config.Type == "gpt2", Targets: targets,
	}
	if ck.Generates() {
		a.Task = "CAUSAL_LM"
	} else if m.Config.Labels != nil {
		whole = append(whole, "classifier")
		a.Task, a.Whole = "SEQ_CLS", whole
	}
	var err error
	a.Base, a.Revision, err = ck.folder.origin()
	trained := map[string]*kiln.Var{}
	for name, v := range kiln.Vars(m).All() {
		if strings.Contains(name, ".lora_") || ck.InHead(name) {
			trained[peftPrefix+name] = v
		}
	}
	return kiln.Vars(trained), indented(a), err
}

// Merge adds each adapter to its layer's weight, and removes it. The weights are of Float32, or quantized and then
// become so: an adapter's changes are mostly smaller than a quantized weight's steps.
func (m *Model) Merge(ctx context.Context, eng *kiln.Engine) error {
	assign := func(v *kiln.Var, value func(*kiln.Graph) kiln.Tensor) error {
		p := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
			g.Assign(v, value(g))
			return nil
		}, kiln.Training())
		defer p.Close()
		_, err := p.Run(ctx)
		return err
	}
	for name, layer := range m.Layers {
		var err error
		switch l := layer.(type) {
		case *nn.QuantizedWeight:
			m.tokens, m.quantizedTokens = kiln.NewParam(kiln.Float32, kiln.Init{}, l.Shape()...), nil
			if m.output != nil && m.output.Quantized == l {
				m.output.Weight, m.output.Quantized = m.tokens, nil
			}
			m.Layers[name] = m.tokens
			err = assign(m.tokens, func(g *kiln.Graph) kiln.Tensor {
				return l.Take(g.Arange(kiln.Int32, m.Config.Vocabulary))
			})
		case *Linear:
			merged := l.Weight
			if merged == nil {
				merged = kiln.NewParam(kiln.Float32, kiln.Init{}, l.shape()...)
			}
			if l.Adapter != nil || l.Quantized != nil {
				err = assign(merged, l.Merged)
			}
			l.Weight, l.Quantized, l.Adapter = merged, nil, nil
		}
		if err != nil {
			return err
		}
	}
	m.quantized = nil
	return nil
}

// Widen describes a quantized model as [Model.Merge] leaves it.
func (ck *Checkpoint) Widen() error {
	ck.bits = 0
	return ck.reconfigure(changed(ck.configText, map[string]any{"quantization_config": nil}))
}

// HasWeightsIn reports whether a folder is where the model's weights are, or its adapter's base's.
func (ck *Checkpoint) HasWeightsIn(dir string) bool {
	own, _ := fs.Stat(ck.folder.FS, ".")
	other, err := os.Stat(dir)
	return err == nil && os.SameFile(own, other)
}
