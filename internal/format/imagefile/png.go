package imagefile

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"image"
	"image/png"
	"io"
)

// deflateRatio is the most bytes that one of Deflate's can stand for.
const deflateRatio = 1032

func pngHeader(f file) (header, error) {
	const signatureSize, depthAt = 8, 24
	c, err := png.DecodeConfig(f)
	if err != nil {
		return header{}, err
	}
	h := headerOf(c)
	h.pixelsPerByte = 8 * deflateRatio / int64(max(append(f.bytes(depthAt, 1), 1)[0], 1))

	// A chunk is a length, a type, its data and a checksum. Metadata may come after the pixels.
	var meta metadata
	profiled := false
	for at := int64(signatureSize); ; {
		start := f.bytes(at, 8)
		if len(start) < 8 || string(start[4:]) == "IEND" {
			break
		}
		length := int64(binary.BigEndian.Uint32(start))
		switch kind, data := string(start[4:]), f.part(at+8, length); {
		case kind == "eXIf":
			meta.readEXIF(data)
		case kind == "iTXt" && data.startsWith("XML:com.adobe.xmp\x00"):
			meta.readXMP(data)
		case (kind == "tEXt" || kind == "zTXt") && !profiled && data.startsWith(rawProfile):
			profiled = true
			meta.readEXIF(inMemory(decodeProfile(data, kind == "zTXt")))
		}
		at += length + 12
	}
	h.orientation = meta.orientation()
	return h, nil
}

// rawProfile starts the text in which ImageMagick and GIMP keep EXIF: a name, a length, and lines of hexadecimal.
const rawProfile = "Raw profile type exif\x00"

// decodeProfile returns as much of a raw profile as is sound.
func decodeProfile(chunk file, compressed bool) []byte {
	var r io.Reader = chunk.part(int64(len(rawProfile)), chunk.Size())
	if compressed {
		var err error
		r, err = zlib.NewReader(chunk.part(int64(len(rawProfile))+1, chunk.Size()))
		if err != nil {
			return nil
		}
	}
	text, _ := io.ReadAll(io.LimitReader(r, maxMetadata))
	lines := bytes.SplitN(text, []byte("\n"), 4)
	exif, _ := hex.AppendDecode(nil, bytes.ReplaceAll(lines[len(lines)-1], []byte("\n"), nil))
	return exif
}

func decodePNG(contents []byte, _ header) (image.Image, error) {
	return png.Decode(bytes.NewReader(contents))
}
