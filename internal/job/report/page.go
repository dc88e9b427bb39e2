package report

import (
	"crypto/sha256"
	_ "embed" // for the page's parts
	"encoding/base64"
	"html/template"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
)

var (
	//go:embed page.html
	pageText string
	//go:embed page.css
	style string
	//go:embed page.js
	script string

	// The page is parsed on first use, so that other commands start no slower.
	pageTemplate = sync.OnceValue(func() *template.Template {
		return template.Must(template.New("page").Parse(pageText))
	})
)

// colours is how many page.css has for runs.
const colours = 12

type page struct {
	Title       string
	Runs        []summary
	Charts      []chart
	Settings    []setting
	Profiled    bool
	Classified  bool
	Transcribed bool
	Style       template.CSS
	Script      template.JS
	ScriptHash  string
	Plot        struct{ Left, Right, Top, Bottom int }
}

// summary gives a run's figures at the epoch whose model it kept.
type summary struct {
	Name, Hardware, Unit  string
	Colour                int
	Epochs, Rejected      int
	Kept                  string
	Loss, Accuracy, Speed string
	Rows                  template.HTML
	Profile               []profileLine
	Confusion             *Confusion
	Transcripts           *Transcripts
}

// setting is an option's value in each run.
type setting struct {
	Name    string
	Values  []string
	Differs bool
}

type profileLine struct {
	Text  string
	Share float64 // in percent
}

// WritePage writes a page that shows the runs side by side.
func WritePage(w io.Writer, runs ...Run) error {
	hash := sha256.Sum256([]byte(script))
	p := page{
		Title: strconv.Itoa(len(runs)) + " runs", Settings: settings(runs),
		Style: template.CSS(style), Script: template.JS(script), ScriptHash: base64.StdEncoding.EncodeToString(hash[:]),
	}
	p.Plot.Left, p.Plot.Right, p.Plot.Top, p.Plot.Bottom = plotLeft, plotRight, plotTop, plotBottom
	if len(runs) == 1 {
		p.Title = runs[0].Name
	}
	var units []string
	for i, run := range runs {
		p.Runs, p.Profiled = append(p.Runs, summarize(run, i%colours)), p.Profiled || run.Profile != ""
		p.Classified, p.Transcribed = p.Classified || run.Confusion != nil, p.Transcribed || run.Transcripts != nil
		if !slices.Contains(units, run.unit()) {
			units = append(units, run.unit())
		}
	}
	for _, t := range []topic{
		{title: "Loss", measures: []measure{trainLoss, cvLoss}, ofModel: true},
		{title: "Accuracy", measures: []measure{accuracy}, percent: true, ofModel: true},
		{title: "Learning rate", measures: []measure{learnRate}, fromZero: true},
		{title: "Speed", note: strings.Join(units, " or ") + " a second", measures: []measure{speed}, fromZero: true},
	} {
		if c, ok := t.draw(runs); ok {
			p.Charts = append(p.Charts, c)
		}
	}
	return pageTemplate().Execute(w, p)
}

func summarize(run Run, colour int) summary {
	s := summary{
		Name: run.Name, Hardware: run.Hardware, Unit: run.unit(), Colour: colour, Epochs: len(run.Epochs),
		Kept: missing, Loss: missing, Accuracy: missing, Speed: missing, Rows: epochRows(run.Epochs),
		Confusion: run.Confusion, Transcripts: run.Transcripts,
	}
	var speeds []float64
	var kept *Epoch
	for i, e := range run.Epochs {
		speeds = append(speeds, e.FramesPerSecond)
		if !e.Accepted {
			s.Rejected++
		}
		if e.Kept == e.Epoch || e.Kept == 0 && e.Accepted {
			kept = &run.Epochs[i]
		}
	}
	if kept != nil {
		s.Kept, s.Loss, s.Accuracy = strconv.Itoa(kept.Epoch), cvLoss.text(*kept), accuracy.text(*kept)
	}
	if n := len(speeds); n > 0 {
		slices.Sort(speeds)
		s.Speed = formatSpeed(speeds[(n-1)/2]/2 + speeds[n/2]/2)
	}
	for line := range strings.Lines(run.Profile) {
		first, _, _ := strings.Cut(strings.TrimSpace(line), "%")
		share, _ := strconv.ParseFloat(first, 64) // the heading has none
		s.Profile = append(s.Profile, profileLine{strings.TrimRight(line, "\n"), share})
	}
	return s
}

// epochRows writes nothing but numbers, so it can do without the template's escaping, which is slow over a long run.
func epochRows(epochs []Epoch) template.HTML {
	var rows strings.Builder
	for _, e := range epochs {
		start, verdict := "<tr><td>", "<td>\n"
		if !e.Accepted {
			start, verdict = `<tr class="rejected"><td>`, "<td>rejected\n"
		}
		rows.WriteString(start + strconv.Itoa(e.Epoch))
		for _, m := range []measure{trainLoss, cvLoss, accuracy, learnRate, speed} {
			rows.WriteString("<td>" + m.text(e))
		}
		rows.WriteString(verdict)
	}
	return template.HTML(rows.String())
}

// settings lists every run's options, first those in which the described runs differ.
func settings(runs []Run) []setting {
	var all []setting
	place := map[string]int{}
	for i, run := range runs {
		for _, option := range run.Options {
			if _, found := place[option.Name]; !found {
				place[option.Name] = len(all)
				all = append(all, setting{Name: option.Name, Values: slices.Repeat([]string{missing}, len(runs))})
			}
			all[place[option.Name]].Values[i] = option.Value
		}
	}
	var different, same []setting
	for _, s := range all {
		values := map[string]bool{}
		for i, run := range runs {
			if len(run.Options) > 0 {
				values[s.Values[i]] = true
			}
		}
		s.Differs = len(values) > 1
		if s.Differs {
			different = append(different, s)
		} else {
			same = append(same, s)
		}
	}
	return append(different, same...)
}
