package dashboard_test

import (
	"errors"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/dashboardtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
	"github.com/postern/postern/ops"
	"github.com/postern/postern/ops/dashboard"
)

// fetch gets a page, or posts the form if there is one.
func fetch(t *testing.T, address string, form url.Values, header ...string) (status int, body string) {
	method := http.MethodGet
	if form != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(form.Encode()))
	require.NoError(t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(data)
}

var reference = regexp.MustCompile(`(?:href|src)="([^"]*)"`)

// crawl follows every link, each of which must work, and returns the pages by URL.
func crawl(t *testing.T, root string) map[string]string {
	pages := map[string]string{}
	for queue := []string{root}; len(queue) > 0; queue = queue[1:] {
		if _, seen := pages[queue[0]]; seen {
			continue
		}
		status, body := fetch(t, queue[0], nil)
		require.Equal(t, http.StatusOK, status, "%s\n%s", queue[0], body)
		pages[queue[0]] = body
		for _, match := range reference.FindAllStringSubmatch(body, -1) {
			base, _ := url.Parse(queue[0])
			target, err := base.Parse(html.UnescapeString(match[1]))
			require.NoError(t, err)
			require.True(t, strings.HasPrefix(target.String(), root), "%s leaves the dashboard", target)
			queue = append(queue, target.String())
		}
	}
	return pages
}

func TestEveryLinkWorksAndStoredTextStaysText(t *testing.T) {
	t.Parallel()
	in := dashboardtest.Stage(t)
	_, err := in.Client.Pause(t.Context(), ops.Target{Route: in.Routes[0].Name}, ops.Audit{Actor: dashboardtest.Markup, Reason: dashboardtest.Markup})
	require.NoError(t, err)
	for _, access := range []dashboard.Access{dashboardtest.Operator, {Actor: dashboardtest.Markup}} {
		var all strings.Builder
		for address, body := range crawl(t, dashboardtest.Serve(t, access, in.Client)) {
			assert.NotContains(t, body, "<i class=stored", address)
			assert.NotContains(t, body, "ZgotmplZ", address)
			all.WriteString(body)
		}
		text := html.UnescapeString(all.String())
		for _, want := range []string{"refused" + dashboardtest.Markup, "check" + dashboardtest.Markup, "orders" + dashboardtest.Markup, "blocked by " + in.Dead} {
			assert.True(t, strings.Contains(text, want), want)
		}
		assert.Equal(t, access.Payloads, strings.Contains(text, dashboardtest.Secret), "payloads and headers")
		assert.Equal(t, access.Repair, strings.Contains(text, "repair?"), "repair links")
	}
	assert.Equal(t, 1, testenv.Value[int](t, in.URL, "SELECT count(*) FROM postern.operation"), "following links changes nothing")
}

func TestEmptyDatabaseUnderStripPrefix(t *testing.T) {
	t.Parallel()
	root := strings.Replace(dashboardtest.Serve(t, dashboardtest.Operator, opstest.Client(t, outboxtest.New(t).URL, ops.Config{})), dashboardtest.Prefix, "/stripped/", 1)
	pages := crawl(t, root)
	assert.Contains(t, pages[root], "No events have been enqueued")
	assert.Contains(t, pages[root+"findings"], "No check has run")
	response, err := http.Get(strings.TrimSuffix(root, "/"))
	require.NoError(t, err)
	defer response.Body.Close()
	assert.Equal(t, root, response.Request.URL.String())
}

func TestReaderRoleThroughPgBouncerInAnOddSchema(t *testing.T) {
	t.Parallel()
	const schema = `It's "odd" @start $1`
	db, role := testenv.Database(t), testenv.Name("reader")
	_, err := migrations.Up(t.Context(), db, schema)
	require.NoError(t, err)
	grants, err := migrations.Grants(schema, migrations.Reader, role)
	require.NoError(t, err)
	testenv.Exec(t, db, "CREATE ROLE "+role+";"+grants+"SELECT "+pgx.Identifier{schema}.Sanitize()+".enqueue('r', 't', 'T', '', id => 'e1', aggregate_id => '1')")
	name := testenv.Value[string](t, db, "SELECT current_database()")
	testenv.Exec(t, db, "ALTER DATABASE "+name+" SET role = "+role)
	t.Cleanup(func() {
		testenv.Exec(t, db, "SET ROLE NONE; ALTER DATABASE "+name+" RESET role; DROP OWNED BY "+role+"; DROP ROLE "+role)
	})
	pooled := testenv.ViaPgBouncer(t, db)
	require.Equal(t, role, testenv.Value[string](t, pooled, "SELECT current_user::text"))
	client, err := ops.New(pooled, ops.Config{Schema: schema})
	require.NoError(t, err)
	t.Cleanup(client.Close)

	root := dashboardtest.Serve(t, dashboardtest.Operator, client)
	assert.Contains(t, crawl(t, root)[root+"trace?id=e1"], "no relay serves the route")
}

func TestNobodyGetsInByDefault(t *testing.T) {
	t.Parallel()
	client := opstest.Client(t, testenv.PostgresURL(t), ops.Config{})
	_, err := dashboard.New(dashboard.Config{Client: client})
	require.ErrorContains(t, err, "Authorize is nil")
	for _, authorize := range []func(*http.Request) (dashboard.Access, error){
		func(*http.Request) (dashboard.Access, error) {
			return dashboardtest.Operator, errors.New(dashboardtest.Secret)
		},
		func(*http.Request) (dashboard.Access, error) { return dashboard.Access{}, nil },
	} {
		handler, err := dashboard.New(dashboard.Config{Client: client, Authorize: authorize})
		require.NoError(t, err)
		for _, path := range []string{"/", "/search", "/style.css", "/repair"} {
			response := httptest.NewRecorder()
			handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
			assert.Equal(t, http.StatusForbidden, response.Code)
			assert.NotContains(t, response.Body.String(), dashboardtest.Secret)
		}
	}
}

func TestRefusedRepairsChangeNothing(t *testing.T) {
	t.Parallel()
	in := dashboardtest.Stage(t)
	root, readOnly := dashboardtest.Serve(t, dashboardtest.Operator, in.Client), dashboardtest.Serve(t, dashboard.Access{Actor: "guest"}, in.Client)
	const page = "repair?action=discard&status=dead"
	discard, good := openForm(t, root+page), because
	for _, tt := range []struct {
		address string
		form    url.Values
		header  []string
		status  int
		want    string
	}{
		{readOnly + discard, good, nil, 403, "not make repairs"},
		{root + discard, good, []string{"Sec-Fetch-Site", "cross-site"}, 403, "cross-origin"},
		{root + discard, good, []string{"Sec-Fetch-Site", "same-site"}, 403, "cross-origin"},
		{root + discard, good, []string{"Origin", "null"}, 403, "cross-origin"},
		{root + discard, url.Values{"reason": {" "}}, nil, 400, "needs a reason"},
		{root + page, good, nil, 409, "which events it showed"},
		{root + page + "&shown_outbox=x", good, nil, 400, "dry run"},
		{root + page + "&status=held&shown_outbox=1-0", good, nil, 409, "Discard 3 events?"},
		{root + discard, url.Values{"reason": {strings.Repeat("x", 1<<16)}}, nil, 400, "64 KiB"},
		{root + openForm(t, root+"repair?action=retry&status=dead"), url.Values{"reason": {"why"}, "rate": {"fast"}}, nil, 400, "rate"},
		{root + "repair?action=erase&status=dead", good, nil, 400, "retry, discard or replay"},
		{root + "repair?action=discard", good, nil, 400, "Select some events"},
		{root + "repair?action=retry&id=" + url.QueryEscape(in.Held), good, nil, 409, "waits for"},
		{root + "search", good, nil, 405, "method"},
	} {
		status, body := fetch(t, tt.address, tt.form, tt.header...)
		assert.Equal(t, tt.status, status, tt.want)
		assert.Contains(t, body, tt.want)
	}
	assert.Zero(t, testenv.Value[int](t, in.URL, "SELECT count(*) FROM postern.operation"))

	status, _ := fetch(t, root+discard, good)
	assert.Equal(t, http.StatusOK, status)
	in.WaitStatus(in.Dead, "DISCARDED")
	in.WaitStatus(in.Held, "PUBLISHED")
}

func TestInputAsPeopleTypeIt(t *testing.T) {
	t.Parallel()
	in, other := dashboardtest.Stage(t), outboxtest.New(t)
	other.Enqueue([]core.Route{{Name: "billing"}}, core.Event{Type: "InvoiceRaised", CausationID: in.Published, CorrelationID: "chain" + dashboardtest.Markup})
	many := make([]core.Event, 51)
	for i := range many {
		many[i] = core.Event{Type: "Many"}
	}
	oldest := in.Enqueue(in.Routes, many...)[0]
	root := dashboardtest.Serve(t, dashboardtest.Operator, in.Client, opstest.Client(t, other.URL, ops.Config{}))
	for _, tt := range []struct {
		page   string
		status int
		want   string
	}{
		{"search?status=+dEaD+&since=90m&route=", 200, in.Dead},
		{"search?until=2001-01-01", 200, "No event matches"},
		{"search?since=soonish", 400, "is not a time"},
		{"search?status=gone", 400, "PUBLISHED"},
		{"search?route=nope", 404, "quotes"},
		{"search?type=%00", 400, "NUL"},
		{"search?after=x", 400, "does not name a page"},
		{"search?a=%zz", 400, "malformed"},
		{"event?id=nope", 404, "has no event"},
		{"trace?q=" + url.QueryEscape(" "+in.Published+"\r\n"), 200, "InvoiceRaised"},
		{"trace?q=" + url.QueryEscape("2"+dashboardtest.Markup), 200, in.Held},
		{"trace?q=" + url.QueryEscape("QUOTE/2"+dashboardtest.Markup), 200, in.Held},
		{"trace?q=" + url.QueryEscape("chain"+dashboardtest.Markup), 200, in.Held},
		{"trace?q=nope", 404, "No event matches"},
		{"overview?hours=9999", 400, "from 1 to 168"},
		{"nope", 404, "no such page"},
	} {
		status, body := fetch(t, root+tt.page, nil)
		assert.Equal(t, tt.status, status, tt.page)
		assert.Contains(t, html.UnescapeString(body), tt.want, tt.page)
	}

	_, first := fetch(t, root+"search?type=Many", nil)
	assert.NotContains(t, first, oldest)
	_, second := fetch(t, root+html.UnescapeString(regexp.MustCompile(`rel="next" href="([^"]*)"`).FindStringSubmatch(first)[1]), nil)
	assert.Contains(t, second, oldest)
}

func TestDatabaseTroubleNeverReadsAsAllClear(t *testing.T) {
	t.Parallel()
	unmigrated := testenv.Database(t)
	absent, err := url.Parse(unmigrated)
	require.NoError(t, err)
	absent.Path += "_absent"
	for databaseURL, want := range map[string]string{unmigrated: "run: postern migrate", absent.String(): "could not be reached"} {
		root := dashboardtest.Serve(t, dashboardtest.Operator, opstest.Client(t, databaseURL, ops.Config{}))
		for _, page := range []string{"", "trouble", "search", "findings", "operations", "trace?q=1", "event?id=1"} {
			status, body := fetch(t, root+page, nil)
			assert.Equal(t, http.StatusServiceUnavailable, status, page)
			assert.Contains(t, body, want)
			assert.NotContains(t, body, "empty")
			assert.NotContains(t, body, absent.Host)
		}
	}
}
