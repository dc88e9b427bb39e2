package nnet

import "math"

// random gives the numbers of the GNU C library's rand, from which Kaldi draws its first weights:
// each is the sum of those 3 and 31 places before it.
type random struct {
	state [31]uint32
	at    int // of the oldest number
}

func newRandom(seed uint32) *random {
	r := &random{at: 3}
	x := int64(int32(max(seed, 1)))
	for i := range r.state {
		r.state[i] = uint32(x)
		x = x * 16807 % math.MaxInt32
		if x < 0 {
			x += math.MaxInt32
		}
	}
	for range 10 * len(r.state) {
		r.next()
	}
	return r
}

// next returns a number from 0 to math.MaxInt32.
func (r *random) next() uint32 {
	sum := r.state[r.at] + r.state[(r.at+28)%31]
	r.state[r.at], r.at = sum, (r.at+1)%31
	return sum >> 1
}

// uniform returns a number from 0 to 1.
func (r *random) uniform() float32 { return float32(r.next()) / (1 << 31) }

// gaussian uses the Box-Muller transform, rounding where Kaldi does.
func (r *random) gaussian() float32 {
	positive := func() float64 { return float64(float32((float64(r.next()) + 1) / (math.MaxInt32 + 2))) }
	radius := float32(math.Sqrt(float64(-2 * float32(math.Log(positive())))))
	return radius * float32(math.Cos(float64(float32(2*math.Pi*positive()))))
}
