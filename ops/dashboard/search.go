package dashboard

import (
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/postern/postern/ops"
)

type searchData struct {
	Form  searchForm
	Times timesData
	// Found is nil if the search failed.
	Found *ops.Found
	// Older and Newer link to the pages beside this one.
	Older, Newer string
	// Deep links to this page without the bounds of a quick search, if those left something out.
	Deep string
	// Near are the near matches of a search that found nothing. If there is just one,
	// the page shows that, and is Corrected.
	Near      []nearMatch
	Corrected bool
	// DeepTyped is Deep for the search that found nothing.
	DeepTyped string
}

// searchForm has a field for all that a filter can hold.
type searchForm struct {
	Kind         ops.Kind
	IDs          []string
	Statuses     []param[bool]
	Common, Rare []param[string]
	Flags        []param[bool]
	// Since and Until are as they were typed.
	Since, Until string
	ByDelivery   bool
}

func newSearchForm(f ops.Filter, typed url.Values) searchForm {
	texts := textParams(&f)
	form := searchForm{
		Kind: f.Kind, IDs: f.IDs, Common: texts[:commonParams], Rare: texts[commonParams:], Flags: flagParams(&f),
		Since: typed.Get("since"), Until: typed.Get("until"), ByDelivery: f.ByDelivery,
	}
	if len(f.IDs) == 0 {
		form.IDs = []string{""}
	}
	for _, status := range ops.Statuses() {
		form.Statuses = append(form.Statuses, param[bool]{Name: status, Value: new(slices.Contains(f.Statuses, status))})
	}
	return form
}

// Unfolded is true if one of the rare fields is set.
func (f searchForm) Unfolded() bool {
	return slices.ContainsFunc(f.Rare, func(p param[string]) bool { return *p.Value != "" }) ||
		slices.ContainsFunc(f.Flags, func(p param[bool]) bool { return *p.Value })
}

type nearMatch struct {
	URL string
	// Was and Is are the fields that differ.
	Was, Is url.Values
}

func newNearMatch(typed, near ops.Filter) nearMatch {
	match := nearMatch{"search?" + encodeFilter(near).Encode(), encodeFilter(typed), encodeFilter(near)}
	for name, values := range maps.Clone(match.Was) {
		if slices.Equal(values, match.Is[name]) {
			match.Was.Del(name)
			match.Is.Del(name)
		}
	}
	return match
}

func (d *dashboard) search(r *http.Request, _ Access) (any, error) {
	f, times, err := decodeFilter(r.Form)
	data := &searchData{Form: newSearchForm(f, r.Form), Times: times}
	if err != nil {
		return data, err
	}
	page := ops.Page{After: r.Form.Get("after"), Quick: !r.Form.Has("deep")}
	found, err := d.Client.Search(r.Context(), f, page)
	if err == nil && found.Total == 0 || errors.Is(err, ops.ErrNotFound) {
		near, nearErr := d.Client.Near(r.Context(), f)
		if nearErr != nil {
			return data, nearErr
		}
		for _, match := range near {
			data.Near = append(data.Near, newNearMatch(f, match))
		}
		if found.Partial {
			data.DeepTyped = pageLink(f, "", false)
		}
		if data.Corrected = len(near) == 1; data.Corrected {
			f, data.Form, page.After = near[0], newSearchForm(near[0], r.Form), ""
			found, err = d.Client.Search(r.Context(), f, page)
		}
	}
	if err != nil {
		return data, err
	}
	data.Found = &found
	if found.Next != "" {
		data.Older = pageLink(f, found.Next, page.Quick)
	}
	if found.Previous != "" {
		data.Newer = pageLink(f, found.Previous, page.Quick)
	}
	if found.Partial {
		data.Deep = pageLink(f, page.After, false)
	}
	return data, nil
}

func pageLink(f ops.Filter, after string, quick bool) string {
	query := encodeFilter(f)
	if after != "" {
		query.Set("after", after)
	}
	if !quick {
		query.Set("deep", "yes")
	}
	return "search?" + query.Encode()
}
