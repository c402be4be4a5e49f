package main

import (
	"cmp"
	"fmt"
	"html"
	"slices"
	"strings"
)

const (
	chartWidth = 720
	barStart   = 120
	longestBar = 510
	barPitch   = 20
)

// chart draws a group of bars for each scenario, each group to its own scale.
func (f figures) chart(names []string) string {
	var svg strings.Builder
	y := 0
	for _, name := range names {
		rows := f.of(name)
		if len(rows) == 0 {
			continue
		}
		byValue := func(a, b row) int { return cmp.Compare(a.Value, b.Value) }
		slices.SortFunc(rows, byValue)
		most, better := rows[len(rows)-1].Value, "shorter"
		if strings.HasSuffix(rows[0].Unit, "/s") {
			slices.Reverse(rows)
			better = "longer"
		}
		y += 30
		fmt.Fprintf(&svg, `<text x="12" y="%d"><tspan font-weight="bold">%s</tspan> (%s, %s is better)</text>`+"\n",
			y, html.EscapeString(name), html.EscapeString(rows[0].Unit), better)
		for _, r := range rows {
			y += barPitch
			colour, length := "#9aa5b1", max(1, longestBar*r.Value/cmp.Or(most, 1))
			if ours(r.System) {
				colour = "#1f6feb"
			}
			fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, barStart-8, y, html.EscapeString(r.System))
			fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.0f" height="15" fill="%s"/>`, barStart, y-12, length, colour)
			fmt.Fprintf(&svg, `<text x="%.0f" y="%d">%s</text>`+"\n", barStart+length+6, y, figure(r.Value))
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" `+
		`font-family="sans-serif" font-size="13" fill="#1f2328">`+"\n"+`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n%[3]s</svg>\n",
		chartWidth, y+20, svg.String())
}
