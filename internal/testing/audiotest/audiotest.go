// Package audiotest makes recordings for tests.
package audiotest

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
)

// WAV returns a file of 16 bits. The channels' samples are interleaved, and from -1 to 1.
func WAV(rate, channels int, samples []float32) []byte {
	le := binary.LittleEndian
	file := le.AppendUint32([]byte("RIFF"), uint32(36+2*len(samples)))
	file = le.AppendUint16(append(file, "WAVEfmt \x10\x00\x00\x00\x01\x00"...), uint16(channels))
	file = le.AppendUint32(le.AppendUint32(file, uint32(rate)), uint32(2*channels*rate))
	file = le.AppendUint16(le.AppendUint16(file, uint16(2*channels)), 16)
	file = le.AppendUint32(append(file, "data"...), uint32(2*len(samples)))
	for _, x := range samples {
		file = le.AppendUint16(file, uint16(int16(x*math.MaxInt16)))
	}
	return file
}

// Tones spells a text of the letters a to h and spaces, each as its own pitch for 0.12 s and then a pause of 0.04 s.
// Faint noise lies under it all, which is the same for the same text.
func Tones(rate int, text string) (samples []float32) {
	random := rand.New(rand.NewPCG(uint64(len(text)), 1))
	for _, letter := range text {
		hz := 300 * math.Pow(1.35, float64(max(letter-'a'+1, 0)))
		for i := range rate * 16 / 100 {
			x := 0.003 * random.NormFloat64()
			if i < rate*12/100 {
				x += 0.3 * math.Sin(2*math.Pi*hz*float64(i)/float64(rate))
			}
			samples = append(samples, float32(x))
		}
	}
	return samples
}
