package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/job/report"
)

// classesJSON returns the members "classes" and "confusion" of an object, each after a comma.
func classesJSON(c *report.Confusion) (string, error) {
	rows := map[string]map[string]int{}
	for _, cell := range c.Cells {
		actual := c.Classes[cell.Actual]
		if rows[actual] == nil {
			rows[actual] = map[string]int{}
		}
		rows[actual][c.Classes[cell.Predicted]] = cell.Count
	}
	figures, err := json.Marshal(c.Figures())
	if err != nil {
		return "", err
	}
	confusion, err := json.Marshal(rows)
	return fmt.Sprintf(`,"classes":%s,"confusion":%s`, figures, confusion), err
}

// printClasses writes each class's figures, and then the confusion matrix or, for many classes, the commonest mistakes.
func printClasses(w io.Writer, c *report.Confusion, unit string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	name := func(class int) string { return job.Quoted(c.Classes[class]) }
	fmt.Fprintf(table, "\nclass\t%s\tprecision\trecall\n", unit)
	for i, f := range c.Figures() {
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\n", name(i), f.Count, f.Precision.Percent(), f.Recall.Percent())
	}
	if matrix := c.Matrix(); matrix != nil {
		fmt.Fprint(table, "\nactual \\ predicted")
		for i := range matrix {
			fmt.Fprintf(table, "\t%s", name(i))
		}
		for i, row := range matrix {
			fmt.Fprintf(table, "\n%s", name(i))
			for _, count := range row {
				fmt.Fprintf(table, "\t%d", count)
			}
		}
		fmt.Fprintln(table)
	} else if mistakes := c.Mistakes(); len(mistakes) > 0 {
		fmt.Fprintf(table, "\nthe commonest mistakes (--json has all)\nactual\tpredicted\t%s\n", unit)
		for _, cell := range mistakes {
			fmt.Fprintf(table, "%s\t%s\t%d\n", name(cell.Actual), name(cell.Predicted), cell.Count)
		}
	}
	return table.Flush()
}
