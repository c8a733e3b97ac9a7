package calibrate

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/gonum/stat"

	"github.com/headgate-go/headgate/cmd/headgate/internal/tool/output"
)

const (
	// worstShown is enough to show a pattern, such as one kind of request.
	worstShown = 5
	// A fit is poor if it misprices the typical request by more than poorError.
	poorError = 0.25
	// A weight is in doubt if its margin is more than this share of it.
	maxMargin = 0.1
)

// report is a policy with a costs section.
type report struct{ bytes.Buffer }

// comment keeps text from the samples from ending the comment or reaching the terminal.
func (r *report) comment(indent, format string, args ...any) {
	fmt.Fprintf(r, "%s# %s\n", indent, output.Printable(fmt.Sprintf(format, args...)))
}

func (r *report) rule(attribute, value string, f *fit) {
	marker := "- "
	if value != "" {
		// YAML's double-quoted strings take Go's escapes.
		fmt.Fprintf(r, "  - match: {%q: %q}\n", attribute, value)
		marker = "  "
	}
	var imprecise []string
	for i, term := range terms {
		fmt.Fprintf(r, "  %s%s: %s", marker, term, significant(f.weights[i]))
		marker = "  "
		if f.margins[i] > 0 {
			fmt.Fprintf(r, " # ±%.1f%%", 100*f.margins[i]/f.weights[i])
		}
		r.WriteString("\n")
		if f.margins[i] > maxMargin*f.weights[i] {
			imprecise = append(imprecise, term)
		}
	}
	const indent = "    "
	measured := make([]float64, len(f.samples))
	residuals := make([]float64, len(f.samples))
	for i, s := range f.samples {
		measured[i] = s.values[cost]
		if residual := math.Abs(measured[i] - f.predicted[i]); residual > 0 {
			residuals[i] = residual / cmp.Or(f.predicted[i], measured[i])
		}
	}
	quality := fmt.Sprintf("Fit to %d samples: ", len(measured))
	if slices.Min(measured) < slices.Max(measured) {
		quality += fmt.Sprintf("R² %.3f; ", stat.RSquaredFrom(f.predicted, measured, nil))
	}
	r.comment(indent, "%shalf are within %.1f%% of their price, and 95%% within %.1f%%.", quality, 100*median(residuals), 100*quantile(0.95, residuals))
	if median(residuals) > poorError {
		r.comment(indent, "Warning: the fit is poor. If the samples mix kinds of request, fit each kind with --by.")
	}
	for _, name := range f.collinear {
		r.comment(indent, "Warning: %s never varies, or only in step with other columns, so it has no weight.", name)
	}
	if len(imprecise) > 0 {
		r.comment(indent, "Warning: more samples, or more varied ones, would pin down %s.", strings.Join(imprecise, ", "))
	}

	r.comment(indent, "Worst misfits:")
	order := make([]int, len(residuals))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(residuals[b], residuals[a]) })
	for _, i := range order[:worstShown] {
		s := f.samples[i]
		r.comment(indent, "  %s:%d: measured %s, priced %s (%s rows, %s KiB, %s ms)", s.file, s.line,
			significant(measured[i]), significant(f.predicted[i]), significant(s.values[rows]), significant(s.values[size]), significant(s.values[latency]))
	}
}

// significant rounds to four digits and writes no exponent, which YAML 1.1 would take for text.
func significant(v float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'e', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}
