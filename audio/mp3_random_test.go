package audio

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// A bitString has a byte for each bit.
type bitString []byte

func (b *bitString) put(value int, bits uint) {
	for i := int(bits) - 1; i >= 0; i-- {
		*b = append(*b, byte(value>>i&1))
	}
}

func (b bitString) packed(size int) []byte {
	out := make([]byte, size)
	for i, bit := range b {
		out[i/8] |= bit << (7 - i%8)
	}
	return out
}

// An mp3Inventor makes valid frames of random content. They have what LAME never writes: intensity stereo, mixed
// blocks, the rarest codes, and high bitrates at low rates.
type mp3Inventor struct {
	*rand.Rand
	rate, channels int
	mixed          bool
	// forSox lets an intensity position of MPEG 2 be the highest, which turns intensity off. ffmpeg ignores that.
	// It leaves out what sox differs from the others on: positions of no bits, sound in the highest band, and lines
	// so faint that its fixed point takes them for silence.
	forSox bool
	block  int
}

func (m *mp3Inventor) file(frames int) (file []byte) {
	for range frames {
		file = append(file, m.frame()...)
	}
	return file
}

func (m *mp3Inventor) header() mp3Header {
	const sync, noChecksum, mono = 0x7ff << 21, 1 << 16, 3
	for {
		h := sync | layer3<<17 | noChecksum | mp3Header(m.Uint32())&(3<<19|0xfe<<8|0xf0)
		if _, ok := parseMP3Header(binary.BigEndian.AppendUint32(nil, uint32(h))); !ok || h.rate() != m.rate {
			continue
		}
		if m.forSox && h.frameBytes() < 100 {
			continue
		} else if m.channels == 1 {
			return h&^0xf0 | mono<<6
		}
		return h&^0xc0 | jointStereo<<6
	}
}

func (m *mp3Inventor) frame() []byte {
	h := m.header()
	room := h.frameBytes() - mp3HeaderBytes - h.sideInfoBytes()
	var descriptions, main, reused bitString
	var blocks []int
	for range h.granules() / m.channels {
		if m.block == startBlock || m.block == shortBlock {
			m.block = shortBlock + m.IntN(2)
		} else {
			m.block = normalBlock + m.IntN(2)
		}
		blocks = append(blocks, m.block)
	}
	var masks [2]int
	for channel := range m.channels {
		if len(blocks) == 2 && !slices.Contains(blocks, shortBlock) {
			masks[channel] = m.IntN(16)
		}
		reused.put(masks[channel], 4*uint(len(blocks)-1))
	}
	for i, block := range blocks {
		for channel := range m.channels {
			g := mp3Granule{block: block, mixed: m.mixed && block != normalBlock, reused: uint(i * masks[channel])}
			main = append(main, m.granule(h, &g, channel, min(8*room/h.granules(), 4095))...)
			m.describe(&descriptions, h, &g)
		}
	}
	side := slices.Concat(make(bitString, 8*h.sideInfoBytes()-len(reused)-len(descriptions)), reused, descriptions)
	return slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(h)), side.packed(len(side)/8), main.packed(room))
}

// granule fills in a description, and returns main data of up to so many bits.
func (m *mp3Inventor) granule(h mp3Header, g *mp3Granule, channel, room int) (data bitString) {
	codes := uint(512)
	if h.version() == mpeg1 {
		codes = 16
	}
	if room > 200 {
		g.factorCode = m.UintN(codes)
	}
	counts, bits := h.factorSizes(g, channel)
	positions := h.version() != mpeg1 && h.holdsPositions(channel)
	for positions && m.forSox && !oneOrTwoBits(counts, bits) {
		g.factorCode = m.UintN(codes)
		counts, bits = h.factorSizes(g, channel)
	}
	for group, count := range counts {
		values := 1 << bits[group]
		if positions && !m.forSox {
			values = max(values-1, 1)
		}
		for i := 0; i < count && g.reused&(8>>group) == 0; i++ {
			data.put(m.IntN(min(values, 16)), bits[group])
		}
	}

	lines, tables := granuleLines, 32
	if m.forSox {
		lines, tables = 540, 16
	}
	codebook, bands, largest := sharedMP3Codebook(), newMP3Bands(m.rate), 1
	for i := range g.tables {
		for g.tables[i] = m.IntN(tables); codebook.tables[g.tables[i]].codes == nil; {
			g.tables[i] = m.IntN(tables)
		}
	}
	g.regionBands, g.quadTable, g.pairs = [2]int{1 + m.IntN(14), 1 + m.IntN(8)}, 32+m.IntN(2), m.IntN(lines/2+1)
	code := func(table int) huffmanCode {
		codes := codebook.tables[table].codes
		c := codes[m.IntN(len(codes))]
		data.put(int(c.last>>(32-c.bits)), uint(c.bits))
		return c
	}
	const longestPair = 47
	line := 0
	for region, end := range bands.regionEnds(g) {
		for ; line < end && len(data)+longestPair <= room; line += 2 {
			c := code(g.tables[region])
			for _, value := range []int{int(c.x), int(c.y)} {
				if escapeBits := mp3EscapeBits[g.tables[region]]; value == 15 {
					extra := m.IntN(1 << escapeBits)
					data.put(extra, escapeBits)
					value += extra
				}
				data.put(m.IntN(2), uint(min(value, 1)))
				largest = max(largest, value)
			}
		}
	}
	g.pairs = line / 2
	for end := m.IntN(lines + 1); line+4 <= end && len(data)+10 <= room; line += 4 {
		for values := code(g.quadTable).y; values != 0; values &= values - 1 {
			data.put(m.IntN(2), 1)
		}
	}
	g.bits, g.gain = uint(len(data)), 190-int(16.0/3*math.Log2(float64(largest)))
	return data
}

func oneOrTwoBits(counts [4]int, bits [4]uint) bool {
	for group, count := range counts {
		if count > 0 && bits[group] != 1 && bits[group] != 2 {
			return false
		}
	}
	return true
}

func (m *mp3Inventor) describe(b *bitString, h mp3Header, g *mp3Granule) {
	b.put(int(g.bits), 12)
	b.put(g.pairs, 9)
	b.put(g.gain, 8)
	if h.version() == mpeg1 {
		b.put(int(g.factorCode), 4)
	} else {
		b.put(int(g.factorCode), 9)
	}
	if g.block == normalBlock {
		b.put(g.tables[0]<<10|g.tables[1]<<5|g.tables[2], 1+15)
		b.put((g.regionBands[0]-1)<<3|(g.regionBands[1]-1), 7)
	} else {
		b.put(4|g.block, 3)
		b.put(map[bool]int{true: 1}[g.mixed], 1)
		b.put(g.tables[0]<<5|g.tables[1], 10)
		gains := m.IntN(512)
		if m.forSox {
			gains &= 0o111
		}
		b.put(gains, 9)
	}
	if h.version() == mpeg1 {
		b.put(m.IntN(2), 1)
	}
	b.put(m.IntN(2), 1)
	b.put(g.quadTable-32, 1)
}

func invent(rate, channels int) *mp3Inventor {
	return &mp3Inventor{Rand: rand.New(rand.NewPCG(uint64(rate), uint64(channels))), rate: rate, channels: channels}
}

func TestRandomMP3AgreesWithFFmpeg(t *testing.T) {
	for _, rate := range mp3Rates {
		for _, c := range []struct {
			channels int
			mixed    bool
		}{{1, false}, {2, false}, {2, true}} {
			if rate == 24000 || rate == 8000 && c.mixed { // See the test with sox. ffmpeg has no mixed blocks at 8 kHz.
				continue
			}
			t.Run(fmt.Sprint(rate, c), func(t *testing.T) {
				m := invent(rate, c.channels)
				m.mixed = c.mixed
				file := m.file(300)
				checkChannels(t, file, decodedByFFmpeg(t, file), mp3Tolerance)
				checkSegments(t, file, rate, 3)
			})
		}
	}
}

func TestRandomMP3At24kHzAgreesWithSox(t *testing.T) {
	for channels := 1; channels <= 2; channels++ {
		m := invent(24000, channels)
		m.forSox = true
		checkWithSox(t, m.file(300))
	}
}
