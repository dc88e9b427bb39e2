package simd

func machineLevels() []*level { return []*level{&goLevel} }

func pause() {}
