package data_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"image/color"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/testing/fuzztest"
)

type reader func(io.Reader) (*kiln.Array, error)

func readPixel(r io.Reader) (*kiln.Array, error) { return data.ReadImage(r, 3, 1, 1) }

var soundFiles = []struct {
	read reader
	file []byte
	want string
}{
	{data.ReadIDX, idx(8, []uint32{2, 2}, 1, 2, 3, 255), "u8[2 2]{1 2 3 255}"},
	{data.ReadIDX, zipped(idx(8, []uint32{2}, 1, 2)), "u8[2]{1 2}"},
	{data.ReadIDX, idx(8, []uint32{0, 3}), "u8[0 3]{}"},
	{data.ReadIDX, idx(9, []uint32{1}, 255), "i32[1]{-1}"},
	{data.ReadIDX, idx(11, []uint32{2}, 1, 2, 255, 254), "i32[2]{258 -2}"},
	{data.ReadIDX, idx(12, []uint32{1}, 0, 1, 0, 0), "i32[1]{65536}"},
	{data.ReadIDX, idx(13, []uint32{1}, 0x3f, 0xc0, 0, 0), "f32[1]{1.5}"},
	{data.ReadIDX, idx(14, []uint32{1}, 0xc0, 4, 0, 0, 0, 0, 0, 0), "f64[1]{-2.5}"},
	{data.ReadNPY, npy("|b1", "False", "(3,)", 0, 1, 7), "bool[3]{false true true}"},
	{data.ReadNPY, npy("|u1", "False", "()", 9), "u8[]{9}"},
	{data.ReadNPY, npy("|u1", "True", "(2L, 3L)", 1, 4, 2, 5, 3, 6), "u8[2 3]{1 2 3 4 5 6}"},
	{data.ReadNPY, npy("<u2", "True", "(2, 1, 2)", 1, 0, 3, 0, 2, 0, 255, 255), "i32[2 1 2]{1 2 3 65535}"},
	{data.ReadNPY, npy(">i2", "False", "(1,)", 1, 2), "i32[1]{258}"},
	{data.ReadNPY, npy("<u4", "False", "(1,)", 255, 255, 255, 255), "i64[1]{4294967295}"},
	{data.ReadNPY, npy("<u8", "False", "(1,)", 5, 0, 0, 0, 0, 0, 0, 0), "i64[1]{5}"},
	{data.ReadNPY, zipped(npy("<f2", "False", "(1,)", 0, 0x3e)), "f16[1]{1.5}"},
	{
		data.ReadNPY, []byte("\x93NUMPY\x02\x00\x32\x00\x00\x00{'shape':(1,),'fortran_order':False,'descr':'|i1'}\xfd"),
		"i32[1]{-3}",
	},
	{readPixel, asPNG(filled(5, 3, color.NRGBA{10, 20, 30, 255})), "u8[3 1 1]{10 20 30}"},
	{readPixel, asPNG(filled(1, 1, color.NRGBA{200, 200, 200, 0})), "u8[3 1 1]{255 255 255}"},
	{readPixel, asJPEG(filled(9, 20, color.Gray{Y: 77})), "u8[3 1 1]{77 77 77}"},
}

func TestRead(t *testing.T) {
	for _, c := range soundFiles {
		a, err := c.read(bytes.NewReader(c.file))
		if err != nil || a.String() != c.want {
			t.Errorf("got %v and %v, want %s", a, err, c.want)
		}
		for n := range len(c.file) - 2 { // a JPEG is whole without its last marker
			if a, err := c.read(bytes.NewReader(c.file[:n])); err == nil {
				t.Errorf("the first %d bytes of %s gave %v", n, c.want, a)
			}
		}
	}
}

// claiming returns a small PNG whose header gives another size.
func claiming(side uint32) []byte {
	file := greyPNG(2, 2, 0)
	binary.BigEndian.PutUint32(file[16:], side)
	binary.BigEndian.PutUint32(file[20:], side)
	binary.BigEndian.PutUint32(file[29:], crc32.ChecksumIEEE(file[12:29]))
	return file
}

func TestReadFailures(t *testing.T) {
	badChecksum := zipped(idx(8, []uint32{1}, 1))
	badChecksum[len(badChecksum)-5]++
	smallJPEG := asJPEG(filled(8, 8, color.Gray{}))
	scan, end := bytes.Index(smallJPEG, []byte{0xff, 0xda}), len(smallJPEG)-2
	hugeJPEG := bytes.Clone(smallJPEG)
	copy(hugeJPEG[bytes.Index(hugeJPEG, []byte{0xff, 0xc0})+5:], []byte{0x20, 0, 0x20, 0})
	for _, c := range []struct {
		read reader
		file []byte
		want string
	}{
		{data.ReadIDX, []byte("<html>"), `it is not an IDX file: it starts with "<htm"`},
		{data.ReadIDX, idx(8, []uint32{1 << 23, 32}, 1, 2), "byte 14: it is cut off in the elements"},
		{
			data.ReadIDX, idx(8, []uint32{1 << 31, 1 << 31, 1 << 31}),
			"in the header: its shape [2147483648 2147483648 2147483648] is over the limit",
		},
		{data.ReadIDX, idx(8, make([]uint32, 9)), "in the header: it has 9 axes"},
		{data.ReadIDX, idx(8, []uint32{1}, 1, 2), "byte 9: there is more than shape [1] holds"},
		{data.ReadIDX, badChecksum, "byte 9, in the end: gzip: invalid checksum"},
		{data.ReadNPY, []byte("PK\x03\x04...."), "it is not a .npy file"},
		{data.ReadNPY, []byte("\x93NUMPY\x04\x00"), "byte 6: it is of version 4"},
		{
			data.ReadNPY, []byte("\x93NUMPY\x02\x00\xff\xff\xff\xff"),
			"byte 8: its header of 4294967295 bytes is over the limit",
		},
		{data.ReadNPY, npy("|O", "False", "(1,)"), `in the header "{'descr': '|O'`},
		{data.ReadNPY, npy("<f4", "False", "(-1,)"), "in the header"},
		{data.ReadNPY, npy("<u8", "False", "(1,)", 0, 0, 0, 0, 0, 0, 0, 128), "element 0 is over the limit"},
		{readPixel, nil, "it is empty"},
		{readPixel, []byte("<html>"), `it is not a PNG, JPEG, WebP, GIF, BMP or TIFF: it starts with "<htm"`},
		{readPixel, []byte("\x00\x00\x00\x18ftypheic"), "it is not a PNG, JPEG, WebP, GIF, BMP or TIFF but a HEIC"},
		{readPixel, claiming(10_000), "it is cut off: "},
		{readPixel, hugeJPEG, "it is cut off: "},
		{readPixel, slices.Concat(smallJPEG[:scan], bytes.Repeat(smallJPEG[scan:end], 501), smallJPEG[end:]),
			"in its pixels: its 501 scans are over the limit"},
		{readPixel, claiming(20_000), "its 20000 x 20000 pixels are over the limit"},
	} {
		file, err := os.Open(filepath.Join(files{"bad": c.file}.write(t), "bad"))
		check(t, err)
		fuzztest.Bounded(t, 0, func() { _, err = c.read(file) })
		wantError(t, err, "/bad: "+c.want)
		check(t, file.Close())
	}
	_, err := data.ReadImage(bytes.NewReader(nil), 2, 1, 1)
	wantError(t, err, "1 channel or 3, not 2")
	_, err = data.ReadNPY(nil)
	wantError(t, err, "the reader is nil")
}

func TestWhatOnlyLooksLikeScansIsNotCounted(t *testing.T) {
	file, lookalikes := asJPEG(filled(8, 8, color.Gray{Y: 77})), bytes.Repeat([]byte{0xff, 0xda, 0, 2}, 1000)
	comment := binary.BigEndian.AppendUint16([]byte{0xff, 0xfe}, uint16(2+len(lookalikes)))
	padded := slices.Concat(file[:2], comment, lookalikes, file[2:], lookalikes)
	if a, err := readPixel(bytes.NewReader(padded)); err != nil || a.String() != "u8[3 1 1]{77 77 77}" {
		t.Errorf("got %v and %v", a, err)
	}
}

func TestMoreThanMemoryIsRefused(t *testing.T) {
	const n = 100_000 // which at the largest size is 6 TiB
	dir := files{
		"x_train.npy": npy("|u1", "False", "(100000, 1, 1)", make([]byte, n)...),
		"y_train.npy": npy("|u1", "False", "(100000,)", make([]byte, n)...),
	}.write(t)
	_, err := data.OpenImages(t.Context(), dir, data.ImageSize(8192, 8192))
	wantError(t, err, "more than this machine's memory")

	want := "too much for this machine's memory"
	if backend.CheckHostMemory(96<<30) == nil {
		want = "cut off"
	}
	_, err = data.ReadIDX(bytes.NewReader(zipped(idx(8, []uint32{1 << 30, 64}))))
	wantError(t, err, want)
}

func TestReadImageTakesTheMiddle(t *testing.T) {
	m := filled(12, 4, color.NRGBA{B: 255, A: 255})
	for i := range 16 {
		m.Set(4+i%4, i/4, color.NRGBA{R: 255, A: 255})
	}
	for channels, want := range map[int]string{
		1: "u8[1 2 2]{76 76 76 76}", 3: "u8[3 2 2]{255 255 255 255 0 0 0 0 0 0 0 0}",
	} {
		if a, err := data.ReadImage(bytes.NewReader(asPNG(m)), channels, 2, 2); err != nil || a.String() != want {
			t.Errorf("got %v and %v, want %s", a, err, want)
		}
	}
}
