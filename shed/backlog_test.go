package shed

import "testing"

func TestOnlyABacklogThatTakesAWhileToClearIsGrowing(t *testing.T) {
	for admitted, want := range map[float64]bool{20: true, 5000: false} {
		var b backlog
		b.start(0, 3)
		now := minSampleInterval
		for outstanding := 5; outstanding <= 50; outstanding += 5 {
			b.admitted = admitted
			b.sample(now, outstanding, true)
			now += minSampleInterval
		}
		if b.growing() != want {
			t.Errorf("with %v admitted in each interval, growing = %t", admitted, !want)
		}
	}
}
