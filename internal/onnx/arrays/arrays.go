// Package arrays converts between kiln's arrays, raw bytes and safetensors files.
package arrays

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/format/safetensors"
	"github.com/kiln/kiln/internal/raw"
)

// New returns an array that shares aligned data.
func New(t ir.Type, data []byte) *kiln.Array { return bridge.Array(t, data).(*kiln.Array) }

// TypeOf returns an array's element type and shape.
func TypeOf(a *kiln.Array) ir.Type { return ir.Type{DType: ir.DType(a.DType()), Shape: a.Shape()} }

// Bytes returns a copy of an array's elements.
func Bytes(a *kiln.Array) ([]byte, error) {
	data, err := bridge.ArrayData(a)
	return append(raw.Make(len(data))[:0], data...), err
}

// Download waits for arrays, and replaces each that is on a device by a copy on the host.
func Download(ctx context.Context, all []*kiln.Array) (err error) {
	for i, a := range all {
		if err == nil {
			err = a.Wait(ctx)
		}
		if err == nil {
			all[i] = a.Cast(a.DType())
		}
		err = cmp.Or(err, a.Free())
	}
	return err
}

// ReadFile returns the tensors of a safetensors file, by name.
func ReadFile(path string) (map[string]*kiln.Array, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	tensors, _, err := safetensors.Read(bufio.NewReader(file))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	named := map[string]*kiln.Array{}
	for _, t := range tensors {
		if !t.Element().Valid() {
			return nil, fmt.Errorf("%s: %q has the type %s, which kiln lacks", path, t.Name, t.DType)
		}
		named[t.Name] = New(ir.Type{DType: t.Element(), Shape: t.Shape}, t.Data)
	}
	return named, nil
}

// Write writes a safetensors file.
func Write(w io.Writer, named map[string]*kiln.Array, metadata map[string]string) error {
	var tensors []safetensors.Tensor
	for name, a := range named {
		data, err := Bytes(a)
		if err != nil {
			return err
		}
		tensors = append(tensors, safetensors.Tensor{
			Name: name, DType: safetensors.TypeNames[a.DType()], Shape: a.Shape(), Data: data,
		})
	}
	return safetensors.Write(w, tensors, metadata)
}
