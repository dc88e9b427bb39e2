// Package wer counts the errors of transcripts, as Kaldi's compute-wer does.
package wer

// Errors are the fewest edits that turn references into what was recognised.
type Errors struct {
	Length        int `json:"length"` // of the references
	Substitutions int `json:"substitutions"`
	Insertions    int `json:"insertions"`
	Deletions     int `json:"deletions"`
}

// Count compares two sequences. Among equally short lists of edits it picks Kaldi's.
func Count[T comparable](reference, hypothesis []T) Errors {
	row := make([]Errors, len(reference)+1) // for the hypothesis so far, against each start of the reference
	for i := range row {
		row[i].Deletions = i
	}
	for _, heard := range hypothesis {
		diagonal := row[0]
		row[0].Insertions++
		for i, said := range reference {
			paired, deleted, inserted := diagonal, row[i], row[i+1]
			diagonal = inserted
			if said != heard {
				paired.Substitutions++
			}
			deleted.Deletions++
			inserted.Insertions++
			switch {
			case paired.Total() < min(inserted.Total(), deleted.Total()):
				row[i+1] = paired
			case deleted.Total() < inserted.Total():
				row[i+1] = deleted
			default:
				row[i+1] = inserted
			}
		}
	}
	e := row[len(reference)]
	e.Length = len(reference)
	return e
}

// Add adds the errors of another transcript.
func (e *Errors) Add(other Errors) {
	e.Length += other.Length
	e.Substitutions += other.Substitutions
	e.Insertions += other.Insertions
	e.Deletions += other.Deletions
}

// Total returns the number of edits.
func (e Errors) Total() int { return e.Substitutions + e.Insertions + e.Deletions }

// Rate returns the edits for each element of the references, which count as 1 if they are empty. Insertions can take
// it past 1.
func (e Errors) Rate() float64 { return float64(e.Total()) / float64(max(e.Length, 1)) }
