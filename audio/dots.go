package audio

// dotStep divides the length of every dot product.
const dotStep = 16

// fourDotsGo sets sums[i] to the dot product of a and b[i*stride:]. All four are added up in the same order.
func fourDotsGo(sums *[4]float32, a, b []float32, stride int) {
	b0, b1, b2, b3 := b[:len(a)], b[stride:][:len(a)], b[2*stride:][:len(a)], b[3*stride:][:len(a)]
	var s0, s1, s2, s3 float32
	for i, x := range a {
		s0 += x * b0[i]
		s1 += x * b1[i]
		s2 += x * b2[i]
		s3 += x * b3[i]
	}
	*sums = [4]float32{s0, s1, s2, s3}
}
