package cli

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestImageScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/images",
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "unhex": unhex, "stripes": stripes,
		},
	})
}

// stripes DIR COUNT SIDE writes that many noisy images to each of DIR/across and DIR/down.
func stripes(ts *testscript.TestScript, _ bool, args []string) {
	count, err := strconv.Atoi(args[1])
	ts.Check(err)
	side, err := strconv.Atoi(args[2])
	ts.Check(err)
	random := rand.New(rand.NewPCG(uint64(count), uint64(side)))
	for class, period := range []int{side, 1} {
		dir := filepath.Join(ts.MkAbs(args[0]), []string{"across", "down"}[class])
		ts.Check(os.MkdirAll(dir, 0o777))
		for i := range count {
			m := image.NewGray(image.Rect(0, 0, side, side))
			for j := range m.Pix {
				m.Pix[j] = uint8(j/period%side*4/side%2*150 + random.IntN(100))
			}
			var file bytes.Buffer
			ts.Check(png.Encode(&file, m))
			ts.Check(os.WriteFile(filepath.Join(dir, fmt.Sprintf("%d.png", i)), file.Bytes(), 0o666))
		}
	}
}
