package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/core"
)

// routeOptions follow "#" in a route's URL. Those are ours, whereas the query may be
// the server's.
type routeOptions struct {
	limit, laneLimit core.Limit
	secret, token    string
	permanent        []int
}

// cutOptions splits them off. The limits suit every destination, and extra names the others.
func cutOptions(raw string, extra ...string) (address string, o routeOptions, err error) {
	address, fragment, _ := strings.Cut(raw, "#")
	values, err := parameters(fragment, append(extra, "rate", "concurrency", "lane-rate", "lane-concurrency")...)
	if err != nil {
		return "", o, fmt.Errorf(`after "#", %w; percent-encode a "#" in a password`, err)
	}
	o.secret, o.token = values.Get("secret"), values.Get("token")
	if values.Has("permanent") {
		for field := range strings.SplitSeq(values.Get("permanent"), ",") {
			status, err := strconv.Atoi(field)
			if err != nil {
				return "", o, errors.New("the option permanent must list HTTP statuses, such as 413,422")
			}
			o.permanent = append(o.permanent, status)
		}
	}
	var laneErr error
	o.limit, err = limitParameters(values, "")
	o.laneLimit, laneErr = limitParameters(values, "lane-")
	return address, o, cmp.Or(err, laneErr)
}

func limitParameters(values url.Values, prefix string) (limit core.Limit, err error) {
	if name := prefix + "rate"; values.Has(name) {
		count, unit, per := strings.Cut(values.Get(name), "/")
		seconds := 1.0
		if per {
			seconds = map[string]float64{"s": 1, "m": 60, "min": 60, "h": 3600}[unit]
		}
		n, err := strconv.ParseFloat(count, 64)
		if limit.Rate = n / seconds; err != nil || !(limit.Rate > 0) || math.IsInf(limit.Rate, 0) {
			return limit, fmt.Errorf("the option %s must be a positive number of messages a second, or one such as 600/m or 1000/h", name)
		}
	}
	limit.Concurrency, err = numberParameter(values, prefix+"concurrency")
	return limit, err
}

// parameters reads a query whose names must be among the known ones.
func parameters(query string, known ...string) (url.Values, error) {
	// A base64 secret is pasted with its plus signs.
	values, err := url.ParseQuery(strings.ReplaceAll(query, "+", "%2B"))
	for name, given := range values {
		if !slices.Contains(known, name) || len(given) > 1 {
			err = errors.ErrUnsupported
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the URL has a repeated, malformed or unknown option; the options are %s", strings.Join(known, ", "))
	}
	return values, nil
}

func numberParameter(values url.Values, name string) (int, error) {
	n, err := strconv.ParseInt(cmp.Or(values.Get(name), "0"), 10, 32)
	if err != nil || n < 0 {
		return 0, fmt.Errorf("the option %s must be a whole number", name)
	}
	return int(n), nil
}

func boolParameter(values url.Values, name string) (bool, error) {
	if !values.Has(name) {
		return false, nil
	}
	on, err := strconv.ParseBool(cmp.Or(values.Get(name), "true"))
	if err != nil {
		return false, fmt.Errorf("the option %s must be true or false", name)
	}
	return on, nil
}
