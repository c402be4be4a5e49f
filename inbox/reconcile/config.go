package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/text"
)

// Config configures a [Reconciler]. Every field is optional.
type Config struct {
	// Schema holds Postern's tables. The default is "postern".
	Schema string
	// Every is the time between scheduled runs. The default is 5 minutes.
	Every time.Duration
	// Timeout bounds each check's queries. The default is 30 s.
	Timeout time.Duration
	// Logger is told of the findings of scheduled runs. The default is [slog.Default].
	Logger *slog.Logger

	// PendingAfter is how long an event or a command may stay undelivered.
	// The default is 5 minutes.
	PendingAfter time.Duration
	// StuckAfter is how long a consumer may be stopped, failing or late with a
	// retry, and a read model behind. The default is 5 minutes.
	StuckAfter time.Duration
	// ExpectProgress gives, by name, the longest that a consumer may finish
	// nothing. The database cannot otherwise tell a quiet topic from a consumer
	// that is cut off from its broker.
	ExpectProgress map[string]time.Duration
	// Lookback is how far back the checks of business rows, duplicates and
	// doubled processes look. The default is 24 hours.
	Lookback time.Duration
	// MaxGaps is how many empty positions an open transaction may keep a route
	// watching. The default is 1,000.
	MaxGaps int64
	// MaxDuplicates is how many duplicates a consumer may get per event. Fewer
	// than 20 in all are never reported. The default is 0.5.
	MaxDuplicates float64
	// MaxBloatBytes is how much space a table or index may waste, if that is
	// also three quarters of it. The default is 32 MiB.
	MaxBloatBytes int64
	// MaxSlotLagBytes is how much WAL the slot of a route that is handed to
	// Debezium may be behind. The default is 1 GiB.
	MaxSlotLagBytes int64

	// MissingEvents and ReadModels are checks of your own tables.
	MissingEvents []MissingEvents
	ReadModels    []ReadModel
}

func (c Config) withDefaults() Config {
	c.Every = cmp.Or(c.Every, 5*time.Minute)
	c.Timeout = cmp.Or(c.Timeout, 30*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.PendingAfter = cmp.Or(c.PendingAfter, 5*time.Minute)
	c.StuckAfter = cmp.Or(c.StuckAfter, 5*time.Minute)
	c.Lookback = cmp.Or(c.Lookback, 24*time.Hour)
	c.MaxGaps = cmp.Or(c.MaxGaps, 1000)
	c.MaxDuplicates = cmp.Or(c.MaxDuplicates, 0.5)
	c.MaxBloatBytes = cmp.Or(c.MaxBloatBytes, 32<<20)
	c.MaxSlotLagBytes = cmp.Or(c.MaxSlotLagBytes, 1<<30)
	c.ExpectProgress = maps.Clone(c.ExpectProgress)
	c.MissingEvents, c.ReadModels = slices.Clone(c.MissingEvents), slices.Clone(c.ReadModels)
	return c
}

func (c Config) validate() error {
	numbers := map[string]float64{
		"PendingAfter": c.PendingAfter.Seconds(), "StuckAfter": c.StuckAfter.Seconds(), "Lookback": c.Lookback.Seconds(),
		"MaxGaps": float64(c.MaxGaps), "MaxDuplicates": c.MaxDuplicates, "MaxBloatBytes": float64(c.MaxBloatBytes),
		"MaxSlotLagBytes": float64(c.MaxSlotLagBytes),
	}
	for name, quiet := range c.ExpectProgress {
		numbers[fmt.Sprintf("ExpectProgress[%q]", name)] = quiet.Seconds()
	}
	for _, field := range slices.Sorted(maps.Keys(numbers)) {
		if n := numbers[field]; n <= 0 || math.IsNaN(n) {
			return fmt.Errorf("%s must be positive", field)
		}
	}
	if c.Every < 100*time.Millisecond {
		return errors.New("Every must be at least 100ms")
	}
	var failures []error
	seen := map[string]bool{}
	own := func(field string, i int, name, query string) {
		switch {
		case name == "" || text.Storable(name, 200) != name:
			failures = append(failures, fmt.Errorf("%s[%d]: Name must be text of 1 to 200 bytes", field, i))
		case seen[field+name]:
			failures = append(failures, fmt.Errorf("%s[%d]: Name %q is used twice", field, i, name))
		case strings.TrimSpace(query) == "":
			failures = append(failures, fmt.Errorf("%s[%d]: Query is empty", field, i))
		}
		seen[field+name] = true
	}
	for i, m := range c.MissingEvents {
		own("MissingEvents", i, m.Name, m.Query)
	}
	for i, m := range c.ReadModels {
		own("ReadModels", i, m.Name, m.Query)
	}
	return cmp.Or(failures...)
}
