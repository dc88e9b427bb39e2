package pretrained_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/pretrained"
)

func ExampleModel_Generate() {
	ctx := context.Background()
	eng, err := kiln.Open("auto")
	if err != nil {
		log.Fatal(err)
	}
	defer eng.Close()
	model, err := pretrained.Load(ctx, eng, "HuggingFaceTB/SmolLM2-135M-Instruct")
	if err != nil {
		log.Print(err)
		return
	}
	defer model.Close()
	for piece, err := range model.Generate(ctx, pretrained.Ask("Why is the sky blue?"), pretrained.MaxTokens(100)) {
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Print(piece.Text)
	}
}

// The folder holds a very small BERT with random weights. A real one is "sentence-transformers/all-MiniLM-L6-v2".
func ExampleModel_Embed() {
	ctx := context.Background()
	eng, err := kiln.Open("cpu")
	if err != nil {
		log.Fatal(err)
	}
	defer eng.Close()
	model, err := pretrained.Load(ctx, eng, "testdata/tiny")
	if err != nil {
		log.Print(err)
		return
	}
	defer model.Close()
	var usage pretrained.Usage
	vectors, err := model.Embed(ctx, []string{"A cat sat.", "A dog ran a long way, and then ran back."},
		pretrained.Count(&usage))
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(len(vectors), "vectors of", len(vectors[0]), "numbers;", usage.Cut, "text was cut")
	// Output: 2 vectors of 8 numbers; 1 text was cut
}
