package report

import (
	"fmt"
	"html"
	"io"
	"slices"
	"strings"
)

// The chart's measures, in pixels.
const (
	chartColumns = 2
	panelWidth   = 420
	panelHeight  = 150
	labelWidth   = 100
	longestBar   = 240
	rowHeight    = 22
)

// WriteChart draws a panel of bars, on a scale of its own, for each cell in which the subject has a peer.
func WriteChart(w io.Writer, results []Result) error {
	var panels strings.Builder
	drawn := 0
	for _, cell := range cells(results) {
		if !slices.ContainsFunc(cell, func(r Result) bool { return !strings.HasPrefix(r.System, Subject) }) {
			continue
		}
		most := 0.0
		for _, r := range cell {
			most = max(most, r.PerSecond)
		}
		fmt.Fprintf(&panels, `<g transform="translate(%d %d)"><text font-weight="600">%s, %d at once</text>`+"\n",
			16+drawn%chartColumns*panelWidth, 56+drawn/chartColumns*panelHeight, html.EscapeString(cell[0].title()), cell[0].Callers)
		for i, r := range cell {
			y, length, colour := (i+1)*rowHeight, r.PerSecond/most*longestBar, "#9aa4b2"
			if r.System == Subject {
				colour = "#c2571a"
			}
			fmt.Fprintf(&panels, `<text y="%d">%s</text><rect x="%d" y="%d" width="%.1f" height="15" rx="2" fill="%s"/><text x="%.1f" y="%[1]d">%[8]s</text>`+"\n",
				y, html.EscapeString(r.System), labelWidth, y-12, length, colour, labelWidth+length+6, number(r.PerSecond))
		}
		panels.WriteString("</g>\n")
		drawn++
	}
	_, err := fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/><text x="16" y="24">Calls or messages per second. Longer is better, and each panel has its own scale.</text>
%s</svg>
`, chartColumns*panelWidth, 40+(drawn+chartColumns-1)/chartColumns*panelHeight, panels.String())
	return err
}
