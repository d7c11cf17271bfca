// Command chart reads the JSON lines of a benchmark from standard input, and
// writes them as an SVG chart or, with -tables, as Markdown.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"

	"github.com/gulobus/gulo/bench/internal/report"
)

func main() {
	tables := flag.Bool("tables", false, "write Markdown tables instead of the chart")
	flag.Parse()
	var results []report.Result
	for lines := json.NewDecoder(os.Stdin); lines.More(); {
		var result report.Result
		if err := lines.Decode(&result); err != nil {
			log.Fatal(err)
		}
		results = append(results, result)
	}
	write := report.WriteChart
	if *tables {
		write = report.WriteTables
	}
	if err := write(os.Stdout, results); err != nil {
		log.Fatal(err)
	}
}
