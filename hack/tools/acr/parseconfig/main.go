// Command parseconfig reads a config on standard input as Azure's cloud controller does, and prints what it has understood as JSON.
package main

import (
	"encoding/json"
	"log"
	"os"

	"sigs.k8s.io/cloud-provider-azure/pkg/provider/config"
)

func main() {
	parsed, err := config.ParseConfig(os.Stdin)
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(parsed)
	}
	if err != nil {
		log.Fatal(err)
	}
}
