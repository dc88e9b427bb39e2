package speech

import (
	"fmt"
	"math"
	"strings"
	"unicode"
)

// Transcript is the words of a recording. Its times are in seconds, to the millisecond.
type Transcript struct {
	Text     string    `json:"text"`
	Language string    `json:"language,omitempty"`
	Duration float64   `json:"duration"`
	Segments []Segment `json:"segments,omitempty"`
}

// Segment is a few seconds of a transcript.
type Segment struct {
	Start float64 `json:"start"`
	End   float64 `json:"end"`
	Text  string  `json:"text"`
}

// oneLine leaves single spaces between words, and nothing that a terminal would take for a command.
func oneLine(text string) string {
	parts := func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }
	return strings.Join(strings.FieldsFunc(text, parts), " ")
}

func toMillisecond(seconds float64) float64 { return math.Round(seconds*1000) / 1000 }

// Add adds a segment, on one line, unless it has no words.
func (t *Transcript) Add(start, end float64, text string) {
	text = oneLine(text)
	if text != "" {
		t.Segments = append(t.Segments, Segment{toMillisecond(start), toMillisecond(end), text})
	}
}

// SRT returns the segments as SubRip subtitles.
func (t *Transcript) SRT() string {
	var text strings.Builder
	for i, s := range t.Segments {
		fmt.Fprintf(&text, "%d\n%s --> %s\n%s\n\n",
			i+1, clock(s.Start, ','), clock(s.End, ','), strings.ReplaceAll(s.Text, "-->", "-- >"))
	}
	return text.String()
}

// VTT returns the segments as WebVTT subtitles.
func (t *Transcript) VTT() string {
	var text strings.Builder
	text.WriteString("WEBVTT\n\n")
	escaper := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	for _, s := range t.Segments {
		fmt.Fprintf(&text, "%s --> %s\n%s\n\n", clock(s.Start, '.'), clock(s.End, '.'), escaper.Replace(s.Text))
	}
	return text.String()
}

func clock(seconds float64, point rune) string {
	ms := int64(math.Round(seconds * 1000))
	return fmt.Sprintf("%02d:%02d:%02d%c%03d", ms/3600_000, ms/60_000%60, ms/1000%60, point, ms%1000)
}
