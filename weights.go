package kiln

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/format/safetensors"
)

// A weights file is safetensors. Its metadata gives the version of our conventions; files without one are
// other programs', and read as version 1.
const (
	versionKey     = "kiln.version"
	weightsVersion = "1"
)

var fileTypes = [...]string{
	ir.Bool: "BOOL", ir.U8: "U8", ir.I32: "I32", ir.I64: "I64", ir.F16: "F16", ir.BF16: "BF16", ir.F32: "F32", ir.F64: "F64",
}

// Save writes the variables' values, as they are after all queued runs, in the safetensors format.
func (e *Engine) Save(w io.Writer, vars *VarSet) error {
	if err := vars.Err(); err != nil {
		return err
	}
	if err := e.locked(context.Background(), func() error { return e.checkNoneUnseen(vars) }); err != nil {
		return err
	}
	data, err := e.snapshot(vars.entries)
	if err != nil {
		return err
	}
	tensors := make([]safetensors.Tensor, vars.Len())
	for i, entry := range vars.entries {
		t := entry.v.typ
		tensors[i] = safetensors.Tensor{Name: entry.names[0], DType: fileTypes[t.DType], Shape: t.Shape, Data: data[i]}
	}
	return safetensors.Write(w, tensors, map[string]string{"format": "pt", versionKey: weightsVersion})
}

func (e *Engine) checkNoneUnseen(vars *VarSet) error {
	for _, v := range vars.All() {
		for _, other := range e.unseen[v] {
			if other.name.Load() == nil {
				return fmt.Errorf("the file would lack a weight: %s", unseenText(other))
			}
		}
	}
	return nil
}

func unseenText(v *Var) string {
	return fmt.Sprintf("the model uses the parameter %v made at %s, which Vars has not found; hold it in an exported field, not only in a closure",
		v.typ, v.site.Pos())
}

// A LoadOption changes what [Engine.Load] accepts.
type LoadOption struct{ set func(*loadConfig) }

type loadConfig struct{ allowMissing, allowExtra bool }

// AllowMissing lets variables that the file lacks keep their values.
func AllowMissing() LoadOption { return LoadOption{func(c *loadConfig) { c.allowMissing = true }} }

// AllowExtra ignores tensors in the file that are no variable's.
func AllowExtra() LoadOption { return LoadOption{func(c *loadConfig) { c.allowExtra = true }} }

// Load sets variables, by name, from a safetensors file. Floats of any width are converted, as are integers.
// If anything does not match, it changes nothing, and the error lists every missing, extra and misshapen name.
// No run sees some of the variables loaded and others not.
func (e *Engine) Load(r io.Reader, vars *VarSet, opts ...LoadOption) error {
	var config loadConfig
	for _, opt := range opts {
		if opt.set != nil {
			opt.set(&config)
		}
	}
	if err := vars.Err(); err != nil {
		return err
	}
	tensors, metadata, err := safetensors.Read(r)
	if err != nil {
		return err
	}
	if version, ours := metadata[versionKey]; ours && version != weightsVersion {
		return fmt.Errorf("the weights are in version %q of kiln's format, and this kiln reads version %s: upgrade it", version, weightsVersion)
	}
	stored := map[string]*safetensors.Tensor{}
	for i := range tensors {
		stored[tensors[i].Name] = &tensors[i]
	}

	var found []namedVar
	var data [][]byte
	var missing, extra, misshapen []string
	for _, entry := range vars.entries {
		var t *safetensors.Tensor
		for _, name := range slices.Backward(entry.names) {
			if stored[name] != nil {
				t = stored[name]
				delete(stored, name)
			}
		}
		if t == nil {
			missing = append(missing, entry.names[0])
			continue
		}
		d, want := ir.DType(max(slices.Index(fileTypes[:], t.DType), 0)), entry.v.typ
		if !d.Valid() || d.IsFloat() != want.DType.IsFloat() || !want.Shape.Equal(t.Shape) {
			misshapen = append(misshapen, fmt.Sprintf("%s is %s%v in the file but %v in the model", t.Name, strings.ToLower(t.DType), t.Shape, want))
			continue
		}
		found, data = append(found, entry), append(data, ir.ConvertData(t.Data, d, want.DType))
	}
	for _, t := range tensors {
		if stored[t.Name] != nil {
			extra = append(extra, t.Name)
		}
	}

	var problems []string
	note := func(label string, names []string, allowed bool) {
		if len(names) > 0 && !allowed {
			problems = append(problems, label+": "+strings.Join(names, ", "))
		}
	}
	note("missing", missing, config.allowMissing)
	note("extra", extra, config.allowExtra)
	note("misshapen", misshapen, false)
	if problems != nil {
		return fmt.Errorf("the weights do not fit the model; %s", strings.Join(problems, "; "))
	}
	return e.writeAll(found, data)
}
