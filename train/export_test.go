package train

// LookAfterEveryStep reads the totals after each step, whatever the clock says.
func LookAfterEveryStep() Option {
	return option("OnProgress", nil, func(c *config) { c.interval = 0 })
}

// NameBatch lets a test give the counts that only a GPU gives.
var NameBatch = nameBatch
