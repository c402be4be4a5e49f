package ops

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/postern/postern/internal/erasure"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

func (f Filter) subject() erasure.Subject {
	return erasure.Subject{
		Tenant: f.Tenant, AggregateID: f.AggregateID, AggregateType: f.AggregateType,
		NoTenant: f.NoTenant, NoAggregateType: f.NoAggregateType, Scopes: f.Scopes,
	}
}

// findSubjects returns, in order, the flags that name each subject that f may mean.
func findSubjects(tx *bounded.Tx, f Filter) ([]string, error) {
	sent, err := outboxdb.Subjects(tx, f.subject())
	if err != nil {
		return nil, err
	}
	received, err := inboxdb.Subjects(tx, f.subject())
	all, typed := slices.Concat(sent, received), map[string]bool{}
	for _, s := range all {
		typed[s.Tenant] = typed[s.Tenant] || s.Type != nil
	}
	// One of unknown type is taken for any other of its tenant.
	all = slices.DeleteFunc(all, func(s erasure.Candidate) bool { return s.Type == nil && typed[s.Tenant] })
	slices.SortFunc(all, func(a, b erasure.Candidate) int {
		if a.Tenant != b.Tenant || !typed[a.Tenant] {
			return cmp.Compare(a.Tenant, b.Tenant)
		}
		return cmp.Compare(*a.Type, *b.Type)
	})
	subjects := make([]string, len(all))
	for i, s := range all {
		subjects[i] = flagsOf(s)
	}
	return slices.Compact(subjects), err
}

func flagsOf(s erasure.Candidate) string {
	flags := "--no-tenant"
	if s.Tenant != "" {
		flags = fmt.Sprintf("--tenant %q", s.Tenant)
	}
	switch {
	case s.Type == nil:
		return flags
	case *s.Type == "":
		return flags + " --no-aggregate-type"
	}
	return fmt.Sprintf("%s --aggregate-type %q", flags, *s.Type)
}

// requireOneSubject refuses a filter that names several subjects, or none. A
// mistyped subject must not pass for an erased one.
func requireOneSubject(tx *bounded.Tx, f Filter) error {
	const most = 50
	subjects, err := findSubjects(tx, f)
	switch {
	case err != nil || len(subjects) == 1:
		return err
	case len(subjects) == 0:
		return errorf(ErrNotFound, "nothing is stored about %q: check the spelling with `postern list`",
			cmp.Or(f.AggregateID, f.Tenant))
	}
	list := slices.Clone(subjects[:min(len(subjects), most)])
	if len(subjects) > most {
		list = append(list, fmt.Sprintf("and %d more", len(subjects)-most))
	}
	return errorf(ErrRefused, "%d subjects have the id %q; name one of them: %s", len(subjects), f.AggregateID, strings.Join(list, "; "))
}

// requireKnownScopes refuses to erase a tenant while idempotent responses that
// may be its own would remain.
func requireKnownScopes(tx *bounded.Tx, f Filter) error {
	if len(f.Scopes) > 0 {
		return nil
	}
	doubtful, _, err := unownedScopes(tx, f)
	if err == nil && len(doubtful) > 0 {
		return errorf(ErrRefused, "idempotent responses would remain whose tenant is not recorded, under the scopes %s; "+
			"say which are this tenant's with --scope, where * stands for any text, or with --scope %q that none is", quoted(doubtful), f.Tenant)
	}
	return err
}

// scopeNotes names the responses that an erasure leaves without knowing whose they are.
func scopeNotes(tx *bounded.Tx, f Filter) ([]string, error) {
	doubtful, presumed, err := unownedScopes(tx, f)
	if left := slices.Concat(doubtful, presumed); err == nil && len(left) > 0 {
		return []string{fmt.Sprintf("Responses stay under the scopes %s, as another tenant's. If any is this one's, name it with --scope.", quoted(left))}, nil
	}
	return nil, err
}

// unownedScopes returns the scopes of the responses that have no owner, and that
// erasing a tenant would leave. The application made the scopes up: the presumed
// ones seem to be names of tenants, and the doubtful ones may be anything.
func unownedScopes(tx *bounded.Tx, f Filter) (doubtful, presumed []string, err error) {
	if f.AggregateID != "" {
		return nil, nil, nil
	}
	scopes, err := inboxdb.UnownedScopes(tx, f.subject())
	if err != nil {
		return nil, nil, err
	}
	mentions := regexp.MustCompile(`(?i)(^|[^\pL\pN])` + regexp.QuoteMeta(f.Tenant) + `($|[^\pL\pN])`)
	var opaque []string
	for _, s := range scopes {
		switch {
		case s.Mine || !s.Remains:
		case mentions.MatchString(s.Name):
			doubtful = append(doubtful, s.Name)
		case s.Name == "" || s.Free:
			opaque = append(opaque, s.Name)
		}
	}
	if len(opaque) > 0 {
		// A scope that is the name of another tenant is that tenant's.
		if opaque, err = outboxdb.ExceptTenants(tx, opaque); err == nil {
			opaque, err = inboxdb.ExceptTenants(tx, opaque)
		}
	}
	if slices.ContainsFunc(scopes, func(s inboxdb.Scope) bool { return s.Mine && s.Free }) && !slices.Contains(opaque, "") {
		return doubtful, opaque, err
	}
	return slices.Concat(doubtful, opaque), nil, err
}
