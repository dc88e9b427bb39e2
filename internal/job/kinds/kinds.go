// Package kinds is the table of the kinds of job.
package kinds

import (
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/job/imagejob"
	"github.com/kiln/kiln/internal/job/nnet1"
	"github.com/kiln/kiln/internal/job/speechjob"
	"github.com/kiln/kiln/internal/job/textjob"
)

// All returns a new value of each kind.
func All() []job.Kind {
	return []job.Kind{&imagejob.Kind{}, &nnet1.Kind{}, &textjob.Kind{}, &speechjob.Kind{}}
}
