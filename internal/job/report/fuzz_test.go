package report

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/fuzztest"
)

// FuzzRead also draws what it has read, since the files' numbers decide the axes.
func FuzzRead(f *testing.F) {
	var stored [2][]byte
	for i, name := range []string{MetricsFile, DescriptionFile} {
		var err error
		stored[i], err = os.ReadFile(filepath.Join("testdata", "v1", name))
		if err != nil {
			f.Fatal(err)
		}
	}
	f.Add(stored[0], stored[1])
	f.Add([]byte(`{"epoch":1,"cv_loss":-1e308,"learn_rate":1e-99,"cv_accuracy":9e97}
{"epoch":9223372036854775807,"train_loss":5e-324,"learn_rate":9e99,"frames_per_s":-1,"accepted":true}`),
		[]byte(`{"version":1}`))
	f.Add([]byte(`{"epoch":1}`), []byte(`{"version":1,"first_epoch":{"epoch":1},"unit":"<script>","hardware":"<script>",
"options":[{"name":"<script>","value":"<script>"}],"profile":"NaN% <script>\n1e999%"}`))

	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, metrics, description []byte) {
		check(t, os.WriteFile(filepath.Join(dir, MetricsFile), metrics, 0o666))
		check(t, os.WriteFile(filepath.Join(dir, DescriptionFile), description, 0o666))
		var run Run
		var err error
		// Two bytes can make an option of 32, in a slice that grows by quarters.
		fuzztest.Bounded(t, 200*(len(metrics)+len(description)), func() { run, err = Read(dir) })
		if err != nil {
			if !strings.Contains(err.Error(), dir) {
				t.Fatalf("the error names no file: %v", err)
			}
			return
		}
		var page strings.Builder
		check(t, WritePage(&page, run))
		if n := strings.Count(page.String(), "<script"); n != 1 {
			t.Fatalf("the page has %d scripts, and only one is its own", n)
		}
	})
}
