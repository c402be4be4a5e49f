// Command bench runs Postern and its peers in turn on the same servers, prints
// a table, and merges the medians into out/results.json. The method is in README.md.
//
// A scenario lives in a file of its own and registers itself: see [register].
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/postern/postern/internal/testsupport/testenv"
)

type options struct {
	scenarios  []string
	systems    []string
	runs       int
	scale      float64
	cpuProfile string
	keep       bool
	tuning     map[string]int
	results    string
}

func main() {
	testenv.RunRole(testenv.Roles{"local-relay": runLocalRelay})
	log.SetFlags(0)
	if os.Getenv(kfakeVariable) != "" {
		exitOn(serveKfake())
		return
	}
	o := options{tuning: map[string]int{}}
	flag.Func("scenario", "comma-separated `names`, each with its variants unless it ends in a full stop (default all)", list(&o.scenarios))
	flag.Func("system", "comma-separated `names` (default all)", list(&o.systems))
	flag.IntVar(&o.runs, "runs", 3, "how many runs to take the median of")
	flag.Float64Var(&o.scale, "scale", 1, "multiply every size and duration by this `factor`")
	flag.StringVar(&o.cpuProfile, "cpuprofile", "", "write a profile of Postern's last measured run to this `file`")
	flag.BoolVar(&o.keep, "keep", false, "keep Postern's backlogs on the server, and reuse those kept before")
	flag.Func("tune", "change a peer's setting, as in `skip-locked.workers=4`; may be repeated", o.tune)
	flag.StringVar(&o.results, "results", "out/results.json", "the `file` that figures are merged into")
	names := flag.Bool("list", false, "print the scenarios and their systems")
	servers := flag.Bool("servers", false, "print the servers that the scenarios need")
	report := flag.Bool("report", false, "run nothing, but write the results into the page, and their chart beside it")
	page := flag.String("page", "RESULTS.md", "the `file` that -report writes into")
	flag.Parse()

	chosen, err := choose(o.scenarios, o.systems)
	switch {
	case err != nil:
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q; name scenarios with -scenario", flag.Arg(0))
	case o.runs < 1 || o.scale <= 0:
		err = fmt.Errorf("-runs is %d and -scale is %g; both must be positive", o.runs, o.scale)
	case *names:
		for _, s := range chosen {
			fmt.Printf("%-40s%s\n", s.name, strings.Join(s.systems.names(), " "))
		}
	case *servers:
		fmt.Println(strings.Join(serversOf(chosen), " "))
	case *report:
		err = writeReport(o.results, *page)
	default:
		err = benchmark(o, chosen)
	}
	exitOn(err)
}

func exitOn(err error) {
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func benchmark(o options, chosen []scenario) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return testenv.Run(ctx, func(ctx context.Context, t testenv.TB) error {
		s := &suite{options: o, lifetime: t, cache: map[string]any{}}
		return s.runAll(ctx, chosen)
	})
}

func list(into *[]string) func(string) error {
	return func(value string) error {
		*into = append(*into, strings.FieldsFunc(strings.ToLower(value), func(r rune) bool { return r == ',' || r == ' ' })...)
		return nil
	}
}

func (o *options) tune(setting string) (err error) {
	name, value, _ := strings.Cut(setting, "=")
	o.tuning[name], err = strconv.Atoi(value)
	return err
}
