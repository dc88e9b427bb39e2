package serve_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/pretrained"
	"github.com/kiln/kiln/serve"
)

func ExampleNew() {
	eng, err := kiln.Open("cpu")
	if err != nil {
		log.Fatal(err)
	}
	defer eng.Close()
	model, err := pretrained.Load(context.Background(), eng, "../pretrained/testdata/tiny")
	if err != nil {
		log.Print(err)
		return
	}
	defer model.Close()
	handler, err := serve.New(model)
	if err != nil {
		log.Print(err)
		return
	}
	server := httptest.NewServer(handler) // in a program, an http.Server
	defer server.Close()

	body := strings.NewReader(`{"input": "A cat."}`)
	response, err := http.Post(server.URL+"/v1/embeddings", "application/json", body)
	if err != nil {
		log.Print(err)
		return
	}
	defer response.Body.Close()
	fmt.Println(response.Status)
	// Output: 200 OK
}
