package nn_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/safetensors"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

// TestOracle holds every back end to results that were recorded from PyTorch, a file to each case.
func TestOracle(t *testing.T) {
	folder := os.Getenv("KILN_ORACLE")
	if folder == "" {
		folder = testenv.Shared(t, "oracle", "cases")
	} else if _, err := os.Stat(folder); err != nil && !filepath.IsAbs(folder) {
		folder = filepath.Join("..", folder) // go test starts in this package's folder, not in the module's
	}
	files, err := filepath.Glob(filepath.Join(folder, "*.safetensors"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no cases in %s (error: %v)", folder, err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".safetensors"), func(t *testing.T) {
			t.Parallel()
			enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) { readCase(t, file).check(eng) })
		})
	}
}

// An oracleCase is one recorded call. Whatever it holds must be used: an option or a tensor that is not fails it.
type oracleCase struct {
	t       *testing.T
	op      string
	options map[string]json.RawMessage
	arrays  map[string]*kiln.Array // floats are float64, as recorded
	weights []safetensors.Tensor   // under the names that PyTorch's state_dict gives them
	used    map[string]bool

	// An op's entry sets these as it needs.
	model any
	runs  int

	// These belong to the trace.
	inputs map[string]kiln.Tensor
	run    kiln.Tensor // counts the runs
	names  []string
	values tensors
}

// An oracleOp makes a case's model, and returns the function that computes its outputs.
type oracleOp func(c *oracleCase) (forward func() tensors)

func readCase(t *testing.T, file string) *oracleCase {
	data, err := os.ReadFile(file)
	must(t, err)
	all, metadata, err := safetensors.Read(bytes.NewReader(data))
	must(t, err)
	c := &oracleCase{
		t: t, op: metadata["op"], arrays: map[string]*kiln.Array{}, used: map[string]bool{}, model: struct{}{}, runs: 1,
	}
	must(t, json.Unmarshal([]byte(metadata["options"]), &c.options))
	for _, stored := range all {
		switch stored.DType {
		case "F64":
			c.arrays[stored.Name] = decode[float64](t, stored)
		case "I64":
			c.arrays[stored.Name] = decode[int64](t, stored)
		case "BOOL":
			c.arrays[stored.Name] = decode[bool](t, stored)
		default:
			t.Fatalf("%s has the unknown type %s", stored.Name, stored.DType)
		}
		if name, ok := strings.CutPrefix(stored.Name, "param."); ok {
			c.used[stored.Name], stored.Name = true, name
			c.weights = append(c.weights, stored)
		}
	}
	return c
}

func decode[E float64 | int64 | bool](t *testing.T, stored safetensors.Tensor) *kiln.Array {
	values := make([]E, len(stored.Data)/binary.Size(*new(E)))
	_, err := binary.Decode(stored.Data, binary.LittleEndian, values)
	must(t, err)
	if len(stored.Shape) == 0 {
		return kiln.Scalar(values[0])
	}
	return kiln.NewArray(values, stored.Shape...)
}

func (c *oracleCase) check(eng *kiln.Engine) {
	t, op := c.t, oracleOps[c.op]
	if op == nil {
		t.Fatalf("unknown op %q", c.op)
	}
	mode := kiln.Training()
	if !option(c, "training", true) {
		mode = kiln.Inference()
	}
	forward := op(c)
	vars := kiln.Vars(c.model)
	var file bytes.Buffer
	must(t, safetensors.Write(&file, c.weights, nil))
	must(t, eng.Load(&file, vars))

	var fed []string
	var arrays []*kiln.Array
	for _, name := range slices.Sorted(maps.Keys(c.arrays)) {
		if a := c.arrays[name]; strings.HasPrefix(name, "input.") || strings.HasPrefix(name, "cotangent.") {
			fed, arrays = append(fed, name), append(arrays, a.Cast(min(a.DType(), kiln.Float32)))
		}
	}
	program := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
		c.inputs, c.run, c.names, c.values = map[string]kiln.Tensor{}, in[len(fed)], nil, nil
		for i, name := range fed {
			c.inputs[name] = in[i]
		}
		c.differentiate(forward(), vars)
		return c.values
	}, mode, kiln.WithPrecision(kiln.FP32))
	var got []*kiln.Array
	for run := range c.runs {
		got = enginetest.Call(t, program, append(arrays, kiln.Scalar(run))...)
	}

	for name, v := range vars.All() {
		name = "after.param." + name
		if c.arrays[name] != nil {
			value, err := eng.Get(v)
			must(t, err)
			c.names, got = append(c.names, name), append(got, value)
		}
	}
	for i, name := range c.names {
		want := c.arrays[name]
		if want == nil {
			t.Fatalf("the case has no %s", name)
		}
		if d := min(want.DType(), kiln.Float32); got[i].DType() != d {
			t.Errorf("%s is %v, want %v", name, got[i].DType(), d)
		}
		enginetest.Near(t, name, got[i], want, enginetest.TolF32)
		c.used[name] = true
	}
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(c.options)), slices.Sorted(maps.Keys(c.arrays))) {
		if !c.used[name] {
			t.Errorf("%s: unknown option or tensor %q", c.op, name)
		}
	}
}

// differentiate gives the outputs, and every gradient that the case has.
func (c *oracleCase) differentiate(outputs tensors, vars *kiln.VarSet) {
	var products tensors
	for i, y := range outputs {
		c.give(fmt.Sprint("output.", i), y)
		if cotangent := c.tensor(fmt.Sprint("cotangent.", i)); !cotangent.IsZero() {
			products = append(products, y.Mul(cotangent).Sum())
		}
	}
	if products == nil {
		return
	}
	var names []string
	var leaves []any
	add := func(name string, leaf any) {
		if c.arrays[name] != nil {
			names, leaves = append(names, name), append(leaves, leaf)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.inputs)) {
		add("grad."+name, c.inputs[name])
	}
	for name, v := range vars.All() {
		add("grad.param."+name, v)
	}
	for i, gradient := range kiln.Grad(kiln.Stack(0, products...).Sum(), leaves...) {
		c.give(names[i], gradient)
	}
}

// give has a tensor compared with the recorded one of that name.
func (c *oracleCase) give(name string, value kiln.Tensor) {
	c.names, c.values = append(c.names, name), append(c.values, value)
}

// tensor returns a recorded tensor, or the zero Tensor.
func (c *oracleCase) tensor(name string) kiln.Tensor {
	c.used[name] = true
	return c.inputs[name]
}

// in returns an argument by its position or its name, or the zero Tensor.
func (c *oracleCase) in(key any) kiln.Tensor { return c.tensor(fmt.Sprint("input.", key)) }

func (c *oracleCase) positional() (all tensors) {
	for !c.in(len(all)).IsZero() {
		all = append(all, c.in(len(all)))
	}
	return all
}

// lookUp returns an option, if the case has it with a value of that type.
func lookUp[T any](c *oracleCase, name string) (value T, ok bool) {
	raw := c.options[name]
	if json.Unmarshal(raw, &value) != nil {
		return value, false
	}
	c.used[name] = true
	return value, string(raw) != "null"
}

func option[T any](c *oracleCase, name string, otherwise T) T {
	if value, ok := lookUp[T](c, name); ok {
		return value
	}
	return otherwise
}

// list returns an option that is a list or one number, or nil.
func list[T int | float64](c *oracleCase, name string) []T {
	if one, ok := lookUp[T](c, name); ok {
		return []T{one}
	}
	return option(c, name, []T(nil))
}

// valued returns our option for one of PyTorch's. If the case has none, neither do we, which tests our default.
func valued[T, O any](c *oracleCase, name string, ours func(T) O) []O {
	if value, ok := lookUp[T](c, name); ok {
		return []O{ours(value)}
	}
	return nil
}

// listed is valued for an option that has a value for each axis.
func listed[T int | float64, O any](c *oracleCase, name string, ours func(...T) O) []O {
	if values := list[T](c, name); values != nil {
		return []O{ours(values...)}
	}
	return nil
}

// flagged returns our option if PyTorch's is not at its default.
func flagged[O any](c *oracleCase, name string, byDefault bool, ours O) []O {
	if option(c, name, byDefault) != byDefault {
		return []O{ours}
	}
	return nil
}

// chosen returns what a table has for the value of an option.
func chosen[T any](c *oracleCase, name, byDefault string, table map[string]T) T {
	value := option(c, name, byDefault)
	ours, ok := table[value]
	if !ok {
		c.t.Errorf("%s: unknown %s %q", c.op, name, value)
	}
	return ours
}

var oracleOps = func() map[string]oracleOp {
	all := map[string]oracleOp{}
	for _, family := range []map[string]oracleOp{
		layerOps(), recurrentOps(), functionOps(), tensorOps(), optimizerOps(),
	} {
		maps.Copy(all, family)
	}
	return all
}()
