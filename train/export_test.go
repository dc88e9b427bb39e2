package train

// LookAfterEveryStep reads the totals after each step, whatever the clock says.
func LookAfterEveryStep() Option {
	return option("OnProgress", func(c *config) error {
		c.interval = 0
		return nil
	})
}
