package data_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/jpeg"
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// files is a folder's contents, by path.
type files map[string][]byte

func (f files) write(tb testing.TB) string {
	tb.Helper()
	dir := tb.TempDir()
	for name, contents := range f {
		path := filepath.Join(dir, name)
		check(tb, os.MkdirAll(filepath.Dir(path), 0o777))
		check(tb, os.WriteFile(path, contents, 0o666))
	}
	return dir
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(filepath.ToSlash(err.Error()), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

// allocated returns how many bytes work takes from the heap.
// must is for encoding into memory, which cannot fail.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func idx(code byte, shape []uint32, elements ...byte) []byte {
	file := []byte{0, 0, code, byte(len(shape))}
	for _, n := range shape {
		file = binary.BigEndian.AppendUint32(file, n)
	}
	return append(file, elements...)
}

func npy(descr, order, shape string, elements ...byte) []byte {
	header := fmt.Sprintf("{'descr': '%s', 'fortran_order': %s, 'shape': %s, }   \n", descr, order, shape)
	return slices.Concat(binary.LittleEndian.AppendUint16([]byte("\x93NUMPY\x01\x00"), uint16(len(header))),
		[]byte(header), elements)
}

func zipped(contents []byte) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := w.Write(contents)
	must(err)
	must(w.Close())
	return b.Bytes()
}

// record returns an image of CIFAR's whose planes are filled with 10, 20 and 30.
func record(labels ...byte) []byte {
	return slices.Concat(labels, bytes.Repeat([]byte{10}, 1024), bytes.Repeat([]byte{20}, 1024),
		bytes.Repeat([]byte{30}, 1024))
}

func filled(width, height int, c color.Color) draw.Image {
	var m draw.Image = image.NewNRGBA(image.Rect(0, 0, width, height))
	if _, grey := c.(color.Gray); grey {
		m = image.NewGray(m.Bounds())
	}
	draw.Draw(m, m.Bounds(), image.NewUniform(c), image.Point{}, draw.Src)
	return m
}

func asPNG(m image.Image) []byte {
	var b bytes.Buffer
	must(png.Encode(&b, m))
	return b.Bytes()
}

func asJPEG(m image.Image) []byte {
	var b bytes.Buffer
	must(jpeg.Encode(&b, m, &jpeg.Options{Quality: 100}))
	return b.Bytes()
}

func greyPNG(width, height int, level uint8) []byte {
	return asPNG(filled(width, height, color.Gray{Y: level}))
}
