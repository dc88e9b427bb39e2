package imagefile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/jpeg"
	"io"
	"iter"
)

const (
	// maxScans bounds the time that a JPEG takes: a scan of a few bytes can pass over every pixel. Encoders write
	// about ten.
	maxScans = 500

	firstRestart, endOfImage, startOfScan, app1 = 0xd0, 0xd9, 0xda, 0xe1
)

// segments yields each marker of a JPEG that has data, with that. It leaves out thumbnails, and whatever follows the
// image's end.
func segments(f file) iter.Seq2[byte, file] {
	return func(yield func(byte, file) bool) {
		r := bufio.NewReader(f.part(2, f.Size()))
		for at := int64(2); ; {
			skipped, err := r.ReadSlice(0xff)
			at += int64(len(skipped))
			if errors.Is(err, bufio.ErrBufferFull) {
				continue
			}
			next, _ := r.Peek(3)
			if len(next) < 3 || next[0] == endOfImage {
				return
			}
			marker, length := next[0], int(next[1])<<8|int(next[2])
			if marker == 0 || marker == 0xff || marker&^7 == firstRestart { // those have no length
				continue
			}
			if !yield(marker, f.part(at+3, int64(length-2))) {
				return
			}
			n, _ := r.Discard(1 + length)
			at += int64(n)
		}
	}
}

func jpegHeader(f file) (header, error) {
	c, err := jpeg.DecodeConfig(io.NewSectionReader(f, 0, f.Size()))
	if err != nil {
		return header{}, err
	}
	var meta metadata
	for marker, data := range segments(f) {
		if marker == startOfScan {
			break
		} else if marker == app1 && data.startsWith(exifPrefix) {
			meta.readEXIF(data)
		} else if marker == app1 && data.startsWith("http://ns.adobe.com/xap/1.0/\x00") {
			meta.readXMP(data)
		}
	}
	h := headerOf(c)
	h.orientation, h.pixelsPerByte = meta.orientation(), 8*64 // a block of 8 x 8 takes at least one bit
	return h, nil
}

func decodeJPEG(contents []byte, _ header) (image.Image, error) {
	scans := 0
	for marker := range segments(inMemory(contents)) {
		if marker == startOfScan {
			scans++
		}
	}
	if scans > maxScans {
		return nil, fmt.Errorf("its %d scans are over the limit of %d", scans, maxScans)
	}
	return jpeg.Decode(bytes.NewReader(contents))
}
