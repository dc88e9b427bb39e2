package hub_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kiln/kiln/internal/hub"
)

func Example() {
	ctx := context.Background()
	client, err := hub.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	client.Progress = func(p hub.Progress) { fmt.Printf("%s: %d of %d\n", p.File, p.Done, p.Size) }
	snapshot, err := client.Open(ctx, hub.Name{Repo: "distilbert/distilgpt2", Revision: "main"})
	if err != nil {
		log.Fatal(err)
	}
	if err := snapshot.Fetch(ctx, "config.json", "model.safetensors"); err != nil {
		log.Fatal(err)
	}
	fmt.Println("the files are in", snapshot.Dir)
}

func ExampleResolve() {
	for _, text := range []string{"testdata", "distilbert/distilgpt2@v1", "testdata/distilgpt2"} {
		name, remote, err := hub.Resolve(text)
		switch {
		case err != nil:
			fmt.Println("a missing path")
		case remote:
			fmt.Println(name.Repo, "at", name.Revision)
		default:
			fmt.Println("a local path")
		}
	}
	// Output:
	// a local path
	// distilbert/distilgpt2 at v1
	// a missing path
}
