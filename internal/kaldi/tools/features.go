package tools

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/audio"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/table"
	"github.com/kiln/kiln/internal/speech/features"
)

const featureArguments = "<wav-rspecifier> <feats-wspecifier>"

// featureTool is compute-fbank-feats or compute-mfcc-feats.
type featureTool struct {
	features.Kaldi
	device                                   deviceFlags
	snipEdges, downsample, upsample          bool
	subtractMean, debugMel                   bool
	channel                                  int
	warp, minDuration                        float64
	format, warpTable, speakers, durationOut string

	extractor *features.Extractor
	spectra   *features.HostSpectra // or nil, if the program takes samples
	program   *kiln.Program
	filters   map[float64]*kiln.Array // by warp
}

func computeFbank(f *flags) func(*session) error {
	t := newFeatureTool(f, features.Fbank())
	f.bool(&t.Log, "use-log-fbank", true, "Take the logarithm of each bin")
	f.bool(&t.Power, "use-power", true, "Filter the power spectrum, and not its root")
	return t.run
}

func computeMFCC(f *flags) func(*session) error {
	t := newFeatureTool(f, features.MFCC())
	f.atLeast(&t.Cepstra, "num-ceps", t.Cepstra, 1, "Cepstra in a frame, with C0")
	f.float(&t.Lifter, "cepstral-lifter", t.Lifter, "How much the higher cepstra are scaled up")
	return t.run
}

func newFeatureTool(f *flags, k features.Kaldi) *featureTool {
	t := &featureTool{Kaldi: k, filters: map[float64]*kiln.Array{}}
	t.device = deviceFlags{useGPU: "no", precision: "fp32", threads: 1} // a recipe starts a job for each core
	f.float(&t.Rate, "sample-frequency", k.Rate, "The recordings' rate, in Hz")
	f.bool(&t.downsample, "allow-downsample", false, "Resample a recording of a higher rate")
	f.bool(&t.upsample, "allow-upsample", false, "Resample a recording of a lower rate")
	f.int(&t.channel, "channel", -1, "The channel to read, from 0; with -1 there should be only one")
	f.float(&t.minDuration, "min-duration", 0, "Skip recordings of fewer seconds than this")
	f.float(&t.FrameLength, "frame-length", k.FrameLength, "A frame's length, in ms")
	f.float(&t.FrameShift, "frame-shift", k.FrameShift, "The time from one frame to the next, in ms")
	f.bool(&t.snipEdges, "snip-edges", true, "Keep only whole frames; otherwise the recording is mirrored at its ends")
	f.float(&t.Dither, "dither", k.Dither, "The deviation of the noise that is added to each frame")
	f.bool(&t.RemoveDC, "remove-dc-offset", k.RemoveDC, "Subtract each frame's mean")
	f.float(&t.Preemphasis, "preemphasis-coefficient", k.Preemphasis, "The share of the last sample to subtract")
	f.string(&t.Window, "window-type", k.Window, "povey, hamming, hanning, sine, rectangular or blackman")
	f.float(&t.Blackman, "blackman-coeff", k.Blackman, "The constant term of the Blackman window")
	f.bool(&t.PowerOfTwo, "round-to-power-of-two", k.PowerOfTwo, "Pad each frame to a power of two")
	f.int(&t.Bins, "num-mel-bins", k.Bins, "The number of mel filters")
	f.float(&t.Low, "low-freq", k.Low, "Where the first filter starts, in Hz")
	f.float(&t.High, "high-freq", k.High, "Where the last filter ends; 0 or less counts from half the rate")
	f.bool(&t.debugMel, "debug-mel", false, "Log the filters' weights")
	f.float(&t.warp, "vtln-warp", 1, "The warp of the frequencies, if there is no --vtln-map")
	f.string(&t.warpTable, "vtln-map", "", "A table of each utterance's or speaker's warp")
	f.string(&t.speakers, "utt2spk", "", "A table of each utterance's speaker, for --vtln-map")
	f.float(&t.VTLNLow, "vtln-low", k.VTLNLow, "The warp's lower knee, in Hz")
	f.float(&t.VTLNHigh, "vtln-high", k.VTLNHigh, "The warp's upper knee; under 0 counts from half the rate")
	f.bool(&t.Energy, "use-energy", k.Energy, "Give each frame's log energy, which in MFCCs replaces C0")
	f.bool(&t.RawEnergy, "raw-energy", k.RawEnergy, "Measure the energy before preemphasis and the window")
	f.float(&t.EnergyFloor, "energy-floor", 0, "The least energy")
	f.bool(&t.HTKOrder, "htk-compat", false, "Put the energy or C0 last, and scale C0 as HTK does")
	f.bool(&t.subtractMean, "subtract-mean", false, "Subtract each utterance's mean features")
	f.string(&t.format, "output-format", "kaldi", "kaldi or htk")
	f.string(&t.durationOut, "write-utt2dur", "", "A table for each utterance's seconds, such as ark,t:utt2dur")
	f.int(new(int), "max-feature-vectors", -1, "No effect, as in Kaldi: it is for online decoders")
	return t
}

// recording is one channel. It has no samples if the file lacks that channel.
type recording struct {
	audio.Info
	samples []float32
}

func (t *featureTool) decode(file []byte, v *recording) error {
	r, err := audio.NewReader(bytes.NewReader(file), "")
	if err != nil {
		return err
	}
	*v = recording{Info: r.Info()}
	if t.channel >= v.Channels {
		return nil
	}
	r, err = audio.NewReader(bytes.NewReader(file), "", audio.Channel(max(t.channel, 0)))
	if err == nil {
		v.samples, err = r.ReadAll()
	}
	return err
}

func (t *featureTool) run(s *session) (err error) {
	switch {
	case t.format != "kaldi" && t.format != "htk":
		return fmt.Errorf("--output-format=%s is not kaldi or htk", t.format)
	case t.speakers != "" && t.warpTable == "":
		return errors.New("--utt2spk has no effect without --vtln-map")
	case t.channel < -1:
		return fmt.Errorf("--channel=%d is under -1", t.channel)
	}
	t.extractor, err = t.Extractor()
	if err != nil {
		return err
	}
	recordings, err := table.Open(s.ctx, s.args[0], kio.Recordings(table.IsList(s.args[0]), t.decode), s.env)
	if err != nil {
		return err
	}
	defer recordings.Close()
	warpOf, err := t.readWarps(s)
	if err != nil {
		return err
	}
	eng, precision, err := t.device.open(s)
	if err != nil {
		return err
	}
	defer eng.Close()
	t.spectra = t.extractor.HostSpectra()
	t.program = eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		if t.spectra != nil {
			return []kiln.Tensor{t.extractor.FromSpectra(in[0], in[1], in[2])}
		}
		return []kiln.Tensor{t.extractor.Apply(in[0].Mul(features.FullScale), in[1])}
	}, precision)
	return t.writeAll(s, recordings, warpOf)
}

// readWarps returns the function that finds an utterance's warp.
func (t *featureTool) readWarps(s *session) (func(key string) (float64, bool), error) {
	if t.warpTable == "" {
		return func(string) (float64, bool) { return t.warp, true }, nil
	}
	warps, err := readWhole(s, t.warpTable, kio.Floats)
	var speakers map[string][]string
	if err == nil && t.speakers != "" {
		speakers, err = readWhole(s, t.speakers, kio.Words)
	}
	return func(key string) (float64, bool) {
		if speakers != nil {
			key = append(speakers[key], "")[0]
		}
		warp, found := warps[key]
		return float64(warp), found
	}, err
}

func readWhole[T any](s *session, rspecifier string, codec *kio.Codec[T]) (map[string]T, error) {
	r, err := table.Open(s.ctx, rspecifier, codec, s.env)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	for all := map[string]T{}; ; {
		var v T
		key, err := r.Next(&v)
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		all[key] = v
	}
}

func (t *featureTool) outputCodec() *kio.Codec[kio.Matrix] {
	const mfcc, fbank, withEnergy, withC0, period = 6, 7, 0o100, 0o20000, 100_000 // Kaldi's, whatever the shift
	if t.format == "kaldi" {
		return kio.Matrices
	}
	var kind, extra uint16 = fbank, withC0
	if t.Cepstra > 0 {
		kind = mfcc
	}
	if t.Energy {
		extra = withEnergy
	}
	return kio.AsHTK(kind|extra, period)
}

func (t *featureTool) writeAll(
	s *session, recordings *table.Reader[recording], warpOf func(string) (float64, bool),
) (err error) {
	out, err := table.Create(s.ctx, s.args[1], t.outputCodec(), s.env)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, out.Close()) }()
	var durations *table.Writer[float32]
	if t.durationOut != "" {
		durations, err = table.Create(s.ctx, t.durationOut, kio.Floats, s.env)
		if err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, durations.Close()) }()
	}
	for seen, done := 0, 0; ; seen++ {
		var r recording
		key, err := recordings.Next(&r)
		if errors.Is(err, io.EOF) {
			s.logf(" Done %d out of %d utterances.", done, seen)
			if done == 0 {
				return errNothing
			}
			return nil
		} else if err != nil {
			return err
		}
		warp, hasWarp := warpOf(key)
		if problem := t.problem(r, hasWarp); problem != "" {
			s.warnf("Skipping %s: %s", key, problem)
			continue
		} else if t.channel < 0 && r.Channels > 1 {
			s.warnf("%s has %d channels and there is no --channel, so the first is read", key, r.Channels)
		}
		m, err := t.compute(s, r, warp)
		if err != nil {
			return fmt.Errorf("utterance %s: %w", key, err)
		}
		err = out.Write(key, m)
		if err == nil && durations != nil {
			err = durations.Write(key, new(float32(len(r.samples))/float32(r.Rate)))
		}
		if err != nil {
			return err
		}
		done++
		s.vlogf(2, "Processed features for key %s", key)
	}
}

// problem says why a recording is skipped, if it is.
func (t *featureTool) problem(r recording, hasWarp bool) string {
	switch rate, seconds := float64(r.Rate), float32(len(r.samples))/float32(r.Rate); {
	case t.channel >= r.Channels:
		return fmt.Sprintf("it has %d channels, so none is number %d", r.Channels, t.channel)
	case seconds < float32(t.minDuration):
		return fmt.Sprintf("it has only %v seconds", seconds)
	case !hasWarp:
		return "--vtln-map has no warp for it"
	case rate > t.Rate && !t.downsample:
		return fmt.Sprintf("its rate is %v Hz, not %v; set --sample-frequency or --allow-downsample", rate, t.Rate)
	case rate < t.Rate && !t.upsample:
		return fmt.Sprintf("its rate is %v Hz, not %v; set --sample-frequency or --allow-upsample", rate, t.Rate)
	}
	return ""
}

func (t *featureTool) filtersFor(s *session, warp float64) (_ *kiln.Array, err error) {
	const mostKept = 256
	if t.filters[warp] != nil {
		return t.filters[warp], nil
	} else if len(t.filters) == mostKept {
		clear(t.filters)
	}
	filters, err := t.extractor.Filters(warp)
	if err != nil {
		return nil, err
	}
	t.filters[warp] = filters
	weights, err := kiln.Data[float32](filters)
	for bin := 0; t.debugMel && bin < t.Bins; bin++ {
		var own []float32
		offset := 0
		for i := bin; i < len(weights); i += t.Bins {
			if weights[i] > 0 {
				own = append(own, weights[i])
			} else if own == nil {
				offset++
			}
		}
		s.logf("bin %d, offset = %d, vec = %v", bin, offset, own)
	}
	return filters, err
}

// inputs returns the program's for a piece that holds so many frames, of which only the first few may be needed.
func (t *featureTool) inputs(piece []float32, frames, needed int, filters *kiln.Array) []*kiln.Array {
	if t.spectra == nil {
		return []*kiln.Array{kiln.NewArray(piece, 1, len(piece)), filters}
	}
	spectra, energies := make([]float32, frames*t.spectra.Frequencies()), make([]float32, frames)
	t.spectra.Compute(spectra, energies[:min(needed, frames)], piece)
	return []*kiln.Array{
		kiln.NewArray(spectra, 1, frames, t.spectra.Frequencies()), kiln.NewArray(energies, 1, frames), filters,
	}
}

// compute takes a recording through the program in pieces of one length, so that there is one compile.
func (t *featureTool) compute(s *session, r recording, warp float64) (*kio.Matrix, error) {
	const pieceFrames = 128
	filters, err := t.filtersFor(s, warp)
	if err != nil {
		return nil, err
	}
	if float64(r.Rate) != t.Rate {
		r.samples = resample(r.samples, r.Rate, int(math.Ceil(t.Rate)))
	}
	length, shift, count := t.extractor.Length, t.extractor.Shift, len(r.samples)
	m, first := &kio.Matrix{Rows: max(count-length+shift, 0) / shift, Cols: t.extractor.Dim()}, 0
	if !t.snipEdges {
		m.Rows, first = (count+shift/2)/shift, shift/2-length/2
	}
	m.Data = make([]float32, m.Rows*m.Cols)
	piece := make([]float32, (pieceFrames-1)*shift+length)
	for frame := 0; frame < m.Rows; frame += pieceFrames {
		start := first + frame*shift
		for i := range piece {
			at := start + i
			if at < 0 || at >= count { // in a mirror image
				at = (at%(2*count) + 2*count) % (2 * count)
				at = min(at, 2*count-1-at)
			}
			piece[i] = r.samples[at]
		}
		out, err := t.program.Run(s.ctx, t.inputs(piece, pieceFrames, m.Rows-frame, filters)...)
		if err != nil {
			return nil, err
		}
		values, err := kiln.Data[float32](out[0])
		if err != nil {
			return nil, err
		}
		copy(m.Data[frame*m.Cols:], values)
	}
	if t.subtractMean {
		subtractMean(m)
	}
	return m, nil
}

func subtractMean(m *kio.Matrix) {
	sums := make([]float64, m.Cols)
	for i, x := range m.Data {
		sums[i%m.Cols] += float64(x)
	}
	for i := range m.Data {
		m.Data[i] -= float32(sums[i%m.Cols] / float64(m.Rows))
	}
}
