package erasure

import "github.com/postern/postern/internal/pg/bounded"

// Remnants are rows, other than the log's, that hold a subject's data. Those with
// nothing to Set are deleted.
type Remnants []struct{ Table, Set, Where string }

// Count returns how many [Remnants.Erase] would change.
func (list Remnants) Count(tx *bounded.Tx, s Subject) (total int64, err error) {
	for _, r := range list {
		n, err := bounded.Value[int64](tx, `SELECT count(*) FROM `+r.Table+` WHERE `+r.Where, s.Args())
		if err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}

// Erase returns how many it changed.
func (list Remnants) Erase(tx *bounded.Tx, s Subject) (total int64, err error) {
	for _, r := range list {
		statement := `UPDATE ` + r.Table + ` SET ` + r.Set
		if r.Set == "" {
			statement = `DELETE FROM ` + r.Table
		}
		n, err := tx.Exec(statement+` WHERE `+r.Where, s.Args())
		if err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}
