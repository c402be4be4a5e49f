package ops

import (
	"encoding/json"
	"strconv"
	"time"
)

// Age is how long something has waited. In JSON it is a number of seconds.
type Age time.Duration

// Seconds returns the age as a number of seconds.
func (a Age) Seconds() float64 { return time.Duration(a).Seconds() }

// String rounds the age for people to read.
func (a Age) String() string {
	const day = 24 * time.Hour
	switch d := time.Duration(a); {
	case d >= day:
		return strconv.Itoa(int(d/day)) + "d" + strconv.Itoa(int(d%day/time.Hour)) + "h"
	case d >= time.Second:
		return d.Round(time.Second).String()
	default:
		return d.Round(time.Millisecond).String()
	}
}

// MarshalJSON writes seconds.
func (a Age) MarshalJSON() ([]byte, error) { return json.Marshal(a.Seconds()) }

// UnmarshalJSON reads seconds.
func (a *Age) UnmarshalJSON(data []byte) error {
	var seconds float64
	err := json.Unmarshal(data, &seconds)
	*a = Age(seconds * float64(time.Second))
	return err
}

func ageAt(now time.Time, since *time.Time) Age {
	if since == nil {
		return 0
	}
	return Age(max(now.Sub(*since), 0))
}
