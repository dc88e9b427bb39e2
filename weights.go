package kiln

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/format/safetensors"
	"github.com/kiln/kiln/internal/raw"
)

// A weights file is safetensors. Its metadata gives the version of our conventions; files without one are
// other programs', and read as version 1.
const (
	versionKey     = "kiln.version"
	weightsVersion = "1"
)

// Save writes the variables' values, as they are after all queued runs, in the safetensors format.
func (e *Engine) Save(w io.Writer, vars *VarSet) error {
	if err := vars.Err(); err != nil {
		return err
	}
	if err := checkNoneUnseen(vars); err != nil {
		return err
	}
	tensors, places := make([]safetensors.Tensor, vars.Len()), map[string]int{}
	for i, entry := range vars.entries {
		t := entry.v.typ
		tensors[i] = safetensors.Tensor{Name: entry.names[0], DType: safetensors.TypeNames[t.DType], Shape: t.Shape}
		places[entry.names[0]] = i
	}
	metadata := map[string]string{"format": "pt", versionKey: weightsVersion}
	sharded := func(entry namedVar) bool { return e.inner().IsSharded(entry.v.ir) }
	if slices.ContainsFunc(vars.entries, sharded) {
		return safetensors.WriteEach(w, tensors, metadata, func(name string) ([]byte, error) {
			data, err := e.snapshot(vars.entries[places[name]:][:1])
			return data[0], err
		})
	}
	data, err := e.snapshot(vars.entries)
	if err != nil {
		return err
	}
	for i := range tensors {
		tensors[i].Data = data[i]
	}
	return safetensors.Write(w, tensors, metadata)
}

func checkNoneUnseen(vars *VarSet) error {
	for _, v := range vars.All() {
		for _, other := range *cmp.Or(v.unseen.Load(), new([]*Var)) {
			if other.name.Load() == nil {
				return fmt.Errorf("the file would lack a weight: %s", unseenText(other))
			}
		}
	}
	return nil
}

func unseenText(v *Var) string {
	return fmt.Sprintf("the model uses the parameter %v made at %s, which Vars has not found; "+
		"hold it in an exported field, not only in a closure", v.typ, v.site.Pos())
}

// A LoadOption changes what [Engine.Load] accepts.
type LoadOption struct{ set func(*loadConfig) }

type loadConfig struct{ allowMissing, allowExtra bool }

// AllowMissing lets variables that the file lacks keep their values.
func AllowMissing() LoadOption { return LoadOption{func(c *loadConfig) { c.allowMissing = true }} }

// AllowExtra ignores tensors in the file that are no variable's.
func AllowExtra() LoadOption { return LoadOption{func(c *loadConfig) { c.allowExtra = true }} }

// Load sets variables, by name, from a safetensors file. Floats of any width are converted, as are integers.
// If anything does not match, it changes nothing, and the error lists every missing, extra, misshapen and mistyped
// name. No run sees some of the variables loaded and others not.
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
	file, err := safetensors.NewReader(r)
	if err != nil {
		return err
	}
	if version, ours := file.Metadata[versionKey]; ours && version != weightsVersion {
		const format = "the weights are in version %q of kiln's format, and this kiln reads version %s: upgrade it"
		return fmt.Errorf(format, version, weightsVersion)
	}
	targets, zeroed, err := config.match(file.Tensors, vars)
	if err != nil {
		return err
	}
	// Nothing changes until the whole file has been read, each tensor straight into the form in which it is stored.
	if err := e.do(func(*engine.Store) error { return nil }); err != nil {
		return err
	}
	total := 0
	for _, v := range targets {
		held, _ := e.core.ShareOf(v.inner())
		total += held.Bytes()
	}
	if err := backend.CheckHostMemory(int64(total)); err != nil {
		return err
	}
	var loaded []engine.Var
	var values [][]byte
	for _, v := range zeroed {
		loaded, values = append(loaded, v.inner()), append(values, e.core.Cut(v.inner(), raw.Make(v.typ.Bytes())))
	}
	for _, t := range file.Tensors {
		if v := targets[t.Name]; v != nil {
			var data []byte
			data, err = v.readTensor(file, t.Element())
			loaded, values = append(loaded, v.inner()), append(values, e.core.Cut(v.inner(), data))
		} else {
			err = file.Next(1, func([]byte) {})
		}
		if err != nil {
			return err
		}
	}
	return e.do(func(s *engine.Store) error { return s.Take(loaded, values) })
}

// match returns the variable for each of a file's tensors that has one, and those that load as zeros.
func (c loadConfig) match(tensors []safetensors.Tensor, vars *VarSet) (map[string]*Var, []*Var, error) {
	stored, targets := map[string]*safetensors.Tensor{}, map[string]*Var{}
	for i := range tensors {
		stored[tensors[i].Name] = &tensors[i]
	}
	var zeroed []*Var
	var missing, extra, misshapen, mistyped []string
	for _, entry := range vars.entries {
		var t *safetensors.Tensor
		for _, name := range slices.Backward(entry.names) {
			if stored[name] != nil {
				t = stored[name]
				delete(stored, name)
			}
		}
		switch want := entry.v.typ; {
		case t == nil && entry.v.optional && !c.allowMissing:
			zeroed = append(zeroed, entry.v)
		case t == nil:
			missing = append(missing, entry.names[0])
		case !want.Shape.Equal(t.Shape):
			misshapen = append(misshapen, mismatch(t, want))
		case !t.Element().Valid() || t.Element().IsFloat() != want.DType.IsFloat():
			mistyped = append(mistyped, mismatch(t, want))
		default:
			targets[t.Name] = entry.v
		}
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
	note("missing", missing, c.allowMissing)
	note("extra", extra, c.allowExtra)
	note("misshapen", misshapen, false)
	note("of a type that cannot be converted", mistyped, false)
	if problems != nil {
		return nil, nil, fmt.Errorf("the weights do not fit the model; %s", strings.Join(problems, "; "))
	}
	return targets, zeroed, nil
}

func mismatch(t *safetensors.Tensor, want ir.Type) string {
	return fmt.Sprintf("%s is %s%v in the file but %v in the model", t.Name, strings.ToLower(t.DType), t.Shape, want)
}

// readTensor returns a file's next tensor as v is stored.
func (v *Var) readTensor(file *safetensors.Reader, from ir.DType) ([]byte, error) {
	data, unit := raw.Make(v.typ.Bytes()), 1
	if v.order != nil {
		unit = max(v.typ.Shape[1:].Size(), 1)
	}
	var untransposed []byte
	rest := data
	return data, file.Next(unit*from.Size(), func(piece []byte) {
		n := ir.ConvertInto(rest, piece, from, v.typ.DType)
		if v.order != nil {
			untransposed = append(untransposed[:0], rest[:n]...)
			v.transposed(rest, untransposed, v.typ.Shape[1])
		}
		rest = rest[n:]
	})
}
