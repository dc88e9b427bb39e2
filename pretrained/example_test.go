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
