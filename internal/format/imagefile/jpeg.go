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

// maxScans bounds the time that a JPEG takes: a scan of a few bytes can pass over every pixel. Encoders write about
// ten.
const maxScans = 500

// JPEG's markers, from table B.1 of ITU-T T.81, to which the other section numbers here refer too.
const (
	baselineFrame, progressiveFrame, lastFrame = 0xc0, 0xc2, 0xcf
	defineHuffman, defineArithmetic            = 0xc4, 0xcc
	firstRestart, endOfImage, startOfScan      = 0xd0, 0xd9, 0xda
	defineQuantization, defineRestart          = 0xdb, 0xdd
	app0, app1, app14                          = 0xe0, 0xe1, 0xee
)

func startsFrame(marker byte) bool {
	return marker >= baselineFrame && marker <= lastFrame && marker != defineHuffman && marker != defineArithmetic
}

// segments yields each marker of a JPEG that has data, with that, and then endOfImage unless the file is cut off.
// It leaves out thumbnails, and whatever follows the image's end.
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
			if len(next) > 0 && next[0] == endOfImage {
				yield(endOfImage, f.part(at, 0))
				return
			}
			if len(next) < 3 {
				return
			}
			marker, length := next[0], int(next[1])<<8|int(next[2])
			if marker == 0 || marker == 0xff || marker&^7 == firstRestart { // those have no length
				continue
			}
			n, err := r.Discard(1 + length)
			if err != nil || !yield(marker, f.part(at+3, int64(length-2))) {
				return
			}
			at += int64(n)
		}
	}
}

func jpegHeader(f file) (header, error) {
	var (
		meta  metadata
		frame *jpegFrame
		err   error
	)
	for marker, data := range segments(f) {
		switch {
		case marker == app1 && data.startsWith(exifPrefix):
			meta.readEXIF(data)
		case marker == app1 && data.startsWith("http://ns.adobe.com/xap/1.0/\x00"):
			meta.readXMP(data)
		case startsFrame(marker) && frame == nil:
			frame, err = parseFrame(marker, data.bytes(0, data.Size()))
			if err != nil {
				return header{}, err
			}
		case marker != startOfScan && marker != endOfImage:
		case frame == nil:
			return header{}, errors.New("it has no frame")
		default:
			return header{
				size: frame.size, grey: len(frame.components) == 1, orientation: meta.orientation(),
				pixelsPerByte: 8 * 64, // a block of 8 x 8 takes at least one bit
			}, nil
		}
	}
	return header{}, io.ErrUnexpectedEOF
}

// decodeJPEG prefers Go's decoder, since stored runs depend on its exact pixels. Ours reads the valid files that it
// refuses, and says what is wrong with the rest.
func decodeJPEG(contents []byte, _ header) (image.Image, error) {
	if err := checkScans(contents); err != nil {
		return nil, err
	}
	if m, err := jpeg.Decode(bytes.NewReader(contents)); err == nil {
		return m, nil
	}
	return decodeAnyJPEG(contents)
}

// decodeJPEGAsPillow prefers our decoder, which interpolates chroma where Go's repeats it. It takes the same files as
// [decodeJPEG].
func decodeJPEGAsPillow(contents []byte, _ header) (image.Image, error) {
	if err := checkScans(contents); err != nil {
		return nil, err
	}
	m, err := decodeAnyJPEG(contents)
	if err != nil {
		if m, err := jpeg.Decode(bytes.NewReader(contents)); err == nil {
			return m, nil
		}
	}
	return m, err
}

func checkScans(contents []byte) error {
	scans := 0
	for marker := range segments(inMemory(contents)) {
		if marker == startOfScan {
			scans++
		}
	}
	if scans > maxScans {
		return fmt.Errorf("its %d scans are over the limit of %d", scans, maxScans)
	}
	return nil
}
