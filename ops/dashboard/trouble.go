package dashboard

import (
	"net/http"
	"slices"

	"github.com/postern/postern/ops"
)

// problem is ready to show to one person.
type problem struct {
	ops.Problem
	// Switch is the pause or the resume that its next step asks for, if the person may make it.
	Switch *switchLink
}

func problemsOf(d ops.Diagnosis, access Access) []problem {
	problems := make([]problem, len(d.Problems))
	for i, p := range d.Problems {
		problems[i].Problem = p
		if access.Repair && p.Command != "" && (p.State == ops.StatePaused || p.State == ops.StateDegraded) {
			problems[i].Switch = new(newSwitchLink(p.Target, d.PauseOf(p.Target)))
		}
	}
	return problems
}

// Tone is the colour of its severity.
func (p problem) Tone() string {
	return map[ops.Severity]string{ops.Critical: "bad", ops.Warning: "warn", ops.Notice: "info"}[p.Severity]
}

type troubleData struct {
	ops.Status
	// Problems come before the groups. Lesser ones follow from those, or are meant so.
	Problems, Lesser []problem
	Groups           []troubleGroup
}

type troubleGroup struct {
	ops.Trouble
	Repairs []repairLink
	// Commands take their place for someone who may not repair.
	Commands []string
}

// With selects the group's events that have an example's error.
func (g troubleGroup) With(example ops.ErrorSample) ops.Filter {
	f := g.Filter()
	f.Cause = example.Cause
	return f
}

func (d *dashboard) trouble(r *http.Request, access Access) (any, error) {
	diagnosis, err := d.diagnose(r)
	data := troubleData{Status: diagnosis.Status}
	for _, p := range problemsOf(diagnosis, access) {
		switch {
		case p.State == ops.StateBlocked: // The groups say more than their summary would.
		case p.State == ops.StateHeld || p.Severity == ops.Notice:
			data.Lesser = append(data.Lesser, p)
		default:
			data.Problems = append(data.Problems, p)
		}
	}
	for _, t := range diagnosis.Trouble {
		repairs := slices.DeleteFunc(repairLinks(t.Filter(), t.Kind, t.Status), func(l repairLink) bool { return !t.Offers(l.Action) })
		group := troubleGroup{Trouble: t, Repairs: repairs}
		if !access.Repair {
			for _, l := range repairs {
				group.Commands = append(group.Commands, d.command(l.Action, t.Flags()))
			}
		}
		data.Groups = append(data.Groups, group)
	}
	return shown(data, err)
}
