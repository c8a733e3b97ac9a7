// Headgate protects a service from its traffic. Run it with --help for its commands.
package main

import (
	"os"
	_ "time/tzdata" // for time_zone, where the system has no zone files

	"github.com/headgate-go/headgate/cmd/headgate/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
