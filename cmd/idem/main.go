// Command idem makes repeated HTTP requests harmless. See "idem help".
package main

import (
	"os"

	"github.com/idem/idem/cmd/idem/internal/cli"
)

func main() { os.Exit(cli.Main()) }
