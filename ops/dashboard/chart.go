package dashboard

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/postern/postern/ops"
)

// The plot's edges in the SVG's own units; the template draws around them.
const plotLeft, plotRight, plotTop, plotBottom = 44.0, 544.0, 10.0, 150.0

// measure is one line of a chart.
type measure struct {
	name  string
	value func(ops.Point) float64
}

// chart is ready to draw.
type chart struct {
	Lines []line
	// Levels label the values, and Times the steps. Columns hold each step's tooltip.
	Levels, Times, Columns []mark
}

type line struct{ Name, Points string }

type mark struct {
	At   float64
	Text string
}

func newChart(points []ops.Point, measures ...measure) chart {
	var c chart
	var highest float64
	for _, p := range points {
		for _, m := range measures {
			highest = max(highest, m.value(p))
		}
	}
	top := roundUp(highest)
	x := func(i int) float64 {
		return math.Round(plotLeft + (plotRight-plotLeft)*float64(i)/float64(len(points)-1))
	}
	y := func(value float64) float64 { return plotBottom - (plotBottom-plotTop)*value/top }
	for _, level := range []float64{0, top / 2, top} {
		c.Levels = append(c.Levels, mark{y(level), short(level)})
	}
	for _, m := range measures {
		var path strings.Builder
		for i, p := range points {
			fmt.Fprintf(&path, "%.0f,%.1f ", x(i), y(m.value(p)))
		}
		c.Lines = append(c.Lines, line{m.name, path.String()})
	}
	for i, p := range points {
		tip := []string{p.Start.UTC().Format("Jan 2 15:04")}
		for _, m := range measures {
			tip = append(tip, short(m.value(p))+" "+m.name)
		}
		c.Columns = append(c.Columns, mark{x(i), strings.Join(tip, "\n")})
		if (len(points)-1-i)%12 == 0 {
			c.Times = append(c.Times, mark{x(i), p.Start.UTC().Format("15:04")})
		}
	}
	return c
}

// roundUp returns a round number no less than v.
func roundUp(v float64) float64 {
	if v <= 0 {
		return 2
	}
	unit := math.Pow(10, math.Floor(math.Log10(v)))
	for _, times := range []float64{2, 3, 4, 6, 8} {
		if v <= times*unit {
			return times * unit
		}
	}
	return 10 * unit
}

// short writes a number to three significant digits, as in 12.5k.
func short(v float64) string {
	suffix := ""
	for _, next := range []string{"k", "M", "G"} {
		if v >= 999.5 {
			v, suffix = v/1000, next
		}
	}
	return strconv.FormatFloat(v, 'g', 3, 64) + suffix
}
