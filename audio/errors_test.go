package audio

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/testenv"
)

func TestWhatIsNotAudio(t *testing.T) {
	_ = refused(t, nil, "the file is empty")
	_ = refused(t, []byte("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull")
	for _, file := range [][]byte{
		[]byte("<html>404</html>"), {0xff}, make([]byte, 100000), little(voice(100000, 8000, 1)),
		chunk("RIFF", []byte("WEBP")),
	} {
		err := refused(t, file, "not WAV, FLAC or MP3; if it is audio, convert it: ffmpeg")
		if !errors.Is(err, ErrFormat) {
			t.Errorf("%v does not match ErrFormat", err)
		}
	}
}

func TestFFmpegLine(t *testing.T) {
	commandOf := func(arguments string) string {
		if arguments == "" {
			return ""
		}
		return "ffmpeg " + arguments
	}
	for _, c := range [][3]string{
		{"linux", "data/a.m4a", "-i data/a.m4a -vn data/a.flac"},
		{"linux", "a.FLAC", "-i a.FLAC -vn a-converted.flac"},
		{"linux", "v1.2/a", "-i v1.2/a -vn v1.2/a.flac"},
		{"linux", "Bo's talk.ogg", `-i 'Bo'\''s talk.ogg' -vn 'Bo'\''s talk.flac'`},
		{"linux", "-y.ogg", "-i ./-y.ogg -vn ./-y.flac"},
		{"linux", "at 10:30.ogg", "-i './at 10:30.ogg' -vn './at 10:30.flac'"},
		{"linux", "", ""},
		{"linux", "a\x1b[2J.ogg", ""},
		{"windows", `a b\c.wma`, `-i "a b\c.wma" -vn "a b\c.flac"`},
		{"windows", `%PATH%.wma`, ""},
	} {
		if got := ffmpegLine("", c[1], c[0]); got != commandOf(c[2]) {
			t.Errorf("%q on %s: %s, want %s", c[1], c[0], got, c[2])
		}
	}
	if _, err := NewReader(pipe(nil), "a\nb"); err == nil || !strings.HasPrefix(err.Error(), `"a\nb": `) {
		t.Errorf("a name with a line break: %v", err)
	}
}

func TestARecordingWithNoFileIsAdvisedAPipe(t *testing.T) {
	const ogg = "OggS, and then enough for a header"
	piped, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer piped.Close()
	defer w.Close()
	must(w.WriteString(ogg))
	redirected := must(os.Open(tempFile(t, "talk.ogg", []byte(ogg))))
	defer redirected.Close()
	defer func(old *os.File) { os.Stdin = old }(os.Stdin)
	os.Stdin = redirected
	for name, in := range map[string]io.Reader{
		"": pipe([]byte(ogg)), "a\nb": pipe([]byte(ogg)), "/dev/fd/63": piped, "standard input": os.Stdin,
	} {
		const want = "is not supported; convert it, through a pipe: " +
			"ffmpeg -nostdin -read_ahead_limit -1 -i cache:pipe:0 -vn -f flac -"
		if _, err := NewReader(in, name); !errors.Is(err, ErrFormat) || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("%q gives %v", name, err)
		}
	}
}

func TestShellsReadAQuotedNameBack(t *testing.T) {
	for _, shell := range []string{"bash", "zsh", "fish"} {
		t.Run(shell, func(t *testing.T) {
			program := testenv.Program(t, "shells", shell)
			for _, name := range []string{
				"a b", "it's", `a\'; echo b\`, "$(echo a) `echo b` $HOME", `~/*?{a,b}"!#&|`, "=é",
			} {
				got := must(exec.Command(program, "-c", "printf %s "+shellQuote(name, "linux")).Output())
				if string(got) != name {
					t.Errorf("%q was read as %q", name, got)
				}
			}
		})
	}
}
