package tokenizer_test

import (
	"embed"
	"fmt"
	"io/fs"
	"log"
	"os"

	"github.com/kiln/kiln/tokenizer"
)

func Example() {
	tok, err := tokenizer.Load(os.DirFS("testdata/tiny"))
	if err != nil {
		log.Fatal(err)
	}
	e, err := tok.Encode("Is the kiln hot?", tokenizer.Truncate(5))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(e.IDs, "with", e.Cut, "cut")
	fmt.Println(tok.Decode(e.IDs))
	// Output:
	// [0 4 5 6 1] with 2 cut
	// Is the kiln
}

//go:embed testdata/tiny
var embedded embed.FS

func ExampleLoad_embedded() {
	folder, err := fs.Sub(embedded, "testdata/tiny")
	if err != nil {
		log.Fatal(err)
	}
	tok, err := tokenizer.Load(folder)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tok.Size(), "tokens")
	// Output: 13 tokens
}

func ExampleStream() {
	tok, err := tokenizer.Load(os.DirFS("testdata/tiny"))
	if err != nil {
		log.Fatal(err)
	}
	stream := tok.NewStream()
	for _, id := range []int32{9, 2, 3, 10} { // The degree sign is two tokens.
		fmt.Printf("%q ", stream.Add(id))
	}
	fmt.Printf("%q\n", stream.Flush())
	// Output: "900" "" "°" "C" ""
}

func ExampleTokenizer_EncodeChat() {
	tok, err := tokenizer.Load(os.DirFS("testdata/tiny"))
	if err != nil {
		log.Fatal(err)
	}
	ids, assistant, err := tok.EncodeChat([]tokenizer.Message{
		{Role: "user", Content: "hot?"},
		{Role: "assistant", Content: "900"},
	})
	if err != nil {
		log.Fatal(err)
	}
	for i, id := range ids {
		fmt.Println(tok.Token(id), assistant[i])
	}
	// Output:
	// <s> false
	// ▁Q: false
	// ▁hot false
	// ? false
	// ▁A: false
	// ▁900 true
	// </s> true
}
