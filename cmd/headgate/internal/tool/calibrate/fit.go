package calibrate

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/stat"
)

// terms are the keys of a cost rule. After base, they follow the order of the factors.
var terms = [...]string{"base", "per_row", "per_kib", "per_ms"}

const (
	// minSamples is two for each weight, so that a fit can be seen to be poor.
	minSamples = 2 * len(terms)
	// rounds of reweighting are enough for the printed digits to settle.
	rounds = 12
	// outlier is the error, in standard deviations, beyond which a sample's pull
	// on the fit stops growing. Ordinary noise hardly ever reaches it.
	outlier = 3
	// sigmaPerMedian turns the median size of normal noise into its standard deviation.
	sigmaPerMedian = 1.4826
)

// fit is the weights for one group of samples.
type fit struct {
	samples   []sample
	predicted []float64
	weights   [len(terms)]float64
	// margins are the half-widths of 95% confidence intervals.
	margins [len(terms)]float64
	// collinear names the factors that the samples say nothing about.
	collinear []string
	// flat means that this leaves only the base.
	flat bool
}

// fitSamples runs non-negative least squares, reweighted. Costs span orders of
// magnitude and their noise grows with them, so unweighted, the noise of a few
// scans would decide the base price of every point read.
func fitSamples(samples []sample, factors [numFactors]factor) (*fit, error) {
	n := len(samples)
	if n < minSamples {
		return nil, fmt.Errorf("too little data: a fit needs at least %d samples, and there are %d; a few hundred varied ones are better", minSamples, n)
	}
	x := mat.NewDense(n, len(terms), nil)
	y := make([]float64, n)
	sampleWeights := make([]float64, n)
	for i, s := range samples {
		x.SetRow(i, []float64{1, s.values[rows], s.values[size], s.values[latency]})
		y[i] = s.values[cost]
	}
	typical := median(slices.DeleteFunc(slices.Clone(y), func(v float64) bool { return v == 0 }))
	if typical == 0 {
		return nil, errors.New("every measured cost is zero; name the right column with --cost")
	}
	// To begin with, a sample that cost more than most is judged by its relative error.
	for i := range sampleWeights {
		sampleWeights[i] = math.Pow(typical/max(y[i], typical), 2)
	}

	f := &fit{samples: samples, predicted: make([]float64, n)}
	e := newEquations(x, y, sampleWeights)
	allowed := termSet(1)
	for i, factor := range factors[:cost] {
		if _, ok := e.solve(allowed | 2<<i); ok {
			allowed |= 2 << i
		} else if !factor.leftOut() {
			f.collinear = append(f.collinear, factor.name)
		}
	}
	f.flat = len(f.collinear) > 0 && allowed == 1

	var s solution
	noise := slices.Repeat([]float64{math.Inf(1)}, n)
	for round := range rounds {
		if round > 0 {
			reweight(sampleWeights, noise, y, f.predicted, typical)
			e = newEquations(x, y, sampleWeights)
		}
		s = e.solveNonNegative(allowed)
		mat.NewVecDense(n, f.predicted).MulVec(x, mat.NewVecDense(len(terms), s.coefficients))
	}
	f.setWeights(s, x, y, sampleWeights)
	return f, nil
}

// reweight estimates each sample's noise as a constant plus a share of its
// predicted cost, and weights it accordingly, less if it is an outlier (Huber).
func reweight(sampleWeights, noise, y, predicted []float64, typical float64) {
	// Without a floor, exact data would get infinite weight.
	floor := typical * 1e-6
	x := mat.NewDense(len(y), 2, nil)
	residuals := make([]float64, len(y))
	for i := range y {
		x.SetRow(i, []float64{1, predicted[i]})
		residuals[i] = min(math.Abs(y[i]-predicted[i]), outlier*noise[i])
	}
	shape := newEquations(x, residuals, sampleWeights).solveNonNegative(0b11).coefficients
	for i := range y {
		noise[i] = max(shape[0]+shape[1]*predicted[i], floor)
		residuals[i] = math.Abs(y[i]-predicted[i]) / noise[i]
	}
	scale := sigmaPerMedian * median(residuals)
	for i := range y {
		noise[i] = max(noise[i]*scale, floor)
		sampleWeights[i] = min(1, outlier*noise[i]/math.Abs(y[i]-predicted[i])) / (noise[i] * noise[i])
	}
}

func (f *fit) setWeights(s solution, x *mat.Dense, y, sampleWeights []float64) {
	const (
		z95 = 1.96
		// A term with less than this share of the cost is rounding error.
		negligible = 1e-7
	)
	var squares float64
	for i := range y {
		residual := y[i] - f.predicted[i]
		squares += min(sampleWeights[i]*residual*residual, outlier*outlier)
	}
	for i, weight := range s.coefficients {
		if weight*stat.Mean(mat.Col(nil, i, x), nil) > negligible*stat.Mean(y, nil) {
			f.weights[i] = weight
			f.margins[i] = z95 * math.Sqrt(s.variances[i]*squares/float64(len(y)-len(terms)))
		}
	}
}

// raiseBase makes sure that the base is not below least.
func (f *fit) raiseBase(least float64) {
	added := least - f.weights[0]
	if added <= 0 {
		return
	}
	f.weights[0] = least
	f.margins[0] = 0
	for i := range f.predicted {
		f.predicted[i] += added
	}
}

// quantile is zero for no values.
func quantile(p float64, values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	return stat.Quantile(p, stat.Empirical, slices.Sorted(slices.Values(values)), nil)
}

func median(values []float64) float64 { return quantile(0.5, values) }
