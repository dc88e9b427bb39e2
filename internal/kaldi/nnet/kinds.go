package nnet

import (
	"slices"
	"strings"
)

// kind describes a type of component to the reader, the writer, the checker, the initialiser and Info.
type kind struct {
	// defaults has the type, and the settings that a file may leave out.
	defaults Component
	// layout is what a model holds after the marker and the sizes. A prototype may give any setting in it.
	layout []field
	// build, if set, takes from a prototype's line what is neither a setting nor a parameter in the layout.
	build func(*line, *Component)
	// check covers all but the shapes and values of the parameters in the layout.
	check func(*Component) error
	// info is nnet-info's text, with ${name} for a parameter's statistics, a setting, or one of the extras in info.go.
	info string
}

// kinds is filled by init because nested networks make the table refer to itself.
var kinds map[string]*kind

// kindOf finds a type by its marker, in any case.
func kindOf(marker string) *kind { return kinds[strings.ToLower(marker)] }

func (t Type) marker() string { return "<" + string(t) + ">" }

func init() {
	kinds = map[string]*kind{}
	for _, k := range describeKinds() {
		kinds[strings.ToLower(k.defaults.Type.marker())] = k
	}
	kinds["<lstmprojectedstreams>"] = kindOf(LstmProjected.marker())
	kinds["<blstmprojectedstreams>"] = kindOf(BlstmProjected.marker())
}

func describeKinds() []*kind {
	var (
		rates   = settings("LearnRateCoef", "BiasLearnRateCoef")
		pools   = settings("PoolSize", "PoolStep", "PoolStride")
		newline = text("\n")
		bias    = uniform("BiasMean", -2, "BiasRange", 2)
		narrow  = symmetric("ParamScale", 0.02)

		lstmSettings = join(settings("CellDim"), rates, settings("CellClip", "DiffClip", "CellDiffClip", "GradClip"),
			newline)
	)
	const (
		rateInfo = ", lr-coef ${LearnRateCoef}"
		biasInfo = ", max-norm ${MaxNorm}\n  bias${bias}, lr-coef ${BiasLearnRateCoef}"
		lstmInfo = "${CellDim} ( learn_rate_coef_ ${LearnRateCoef}, bias_learn_rate_coef_ ${BiasLearnRateCoef}, " +
			"cell_clip_ ${CellClip}, diff_clip_ ${DiffClip}, grad_clip_ ${GradClip} )"
	)
	lstmDefaults := func(t Type) Component {
		return Component{Type: t, LearnRateCoef: 1, BiasLearnRateCoef: 1, CellClip: 50, DiffClip: 1, GradClip: 250}
	}
	recurrent := join(param("w_forward", narrow, out, in), param("w_recurrent", narrow, out, out),
		param("bias", narrow, out))
	lstm, forward, backward := lstmParams("", out, false), lstmParams("f_", halfOut, true),
		lstmParams("b_", halfOut, true)

	return []*kind{
		{defaults: Component{Type: Sigmoid}, check: checkSameWidth},
		{defaults: Component{Type: Tanh}, check: checkSameWidth},
		{defaults: Component{Type: Softmax}, check: checkSameWidth},
		{defaults: Component{Type: HiddenSoftmax}, check: checkSameWidth},
		{defaults: Component{Type: LengthNorm}, check: checkSameWidth},
		{
			defaults: Component{Type: AffineTransform, LearnRateCoef: 1, BiasLearnRateCoef: 1},
			layout: join(rates, settings("MaxNorm"), newline, param("linearity", gaussian, out, in),
				param("bias", bias, out)),
			info: "\n  linearity${linearity}" + rateInfo + biasInfo,
		}, {
			defaults: Component{Type: LinearTransform, LearnRateCoef: 1},
			layout:   join(settings("LearnRateCoef"), newline, param("linearity", gaussianOrFile, out, in)),
			info:     "\n  linearity${linearity}" + rateInfo,
		}, {
			defaults: Component{Type: AddShift, LearnRateCoef: 1},
			layout:   join(settings("LearnRateCoef"), param("shift_data", constant("InitParam", 0), in)),
			check:    checkSameWidth,
			info:     "\n  shift_data${shift_data}" + rateInfo,
		}, {
			defaults: Component{Type: Rescale, LearnRateCoef: 1},
			layout:   join(settings("LearnRateCoef"), param("scale_data", constant("InitParam", 0), in)),
			check:    checkSameWidth,
			info:     "\n  scale_data${scale_data}" + rateInfo,
		}, {
			defaults: Component{Type: Splice},
			layout:   list(offsets, 0),
			build:    func(l *line, c *Component) { c.Offsets = l.indexes(c.Out, 0) },
			check:    checkSplice,
			info:     "\n  frame_offsets [ ${offsets}]",
		}, {
			defaults: Component{Type: Copy},
			layout:   list(func(c *Component) *[]int32 { return &c.Columns }, 1),
			build:    func(l *line, c *Component) { c.Columns = l.indexes(c.Out, 1) },
			check:    checkCopy,
			info:     "\n  ${columns}",
		}, {
			defaults: Component{Type: BlockSoftmax},
			layout:   list(func(c *Component) *[]int32 { return &c.BlockDims }, 0),
			build:    func(l *line, c *Component) { c.BlockDims = l.ints("BlockDims") },
			check:    checkBlocks,
			info:     "\n  softmax-dims ${blocks}",
		}, {
			defaults: Component{Type: Dropout, DropoutRate: 0.5},
			layout:   settings("DropoutRate"),
			check:    checkDropout,
			info:     "<DropoutRate> ${DropoutRate}",
		}, {
			defaults: Component{Type: ParametricRelu},
			layout: join(settings("AlphaLearnRateCoef", "BetaLearnRateCoef"), newline,
				param("alpha", constant("Alpha", 1), out), param("beta", constant("Beta", 0), out)),
			check: checkSameWidth,
			info: "\n  alpha${alpha}, alpha-lr-coef ${AlphaLearnRateCoef}\n  beta${beta}, beta-lr-coef " +
				"${BetaLearnRateCoef}",
		}, {
			defaults: Component{Type: Convolutional, LearnRateCoef: 1, BiasLearnRateCoef: 1},
			layout: join(settings("PatchDim", "PatchStep", "PatchStride"), newline, rates, settings("MaxNorm"), newline,
				token("<Filters>"), newline, param("filters", gaussian, filters, filterWidth),
				token("<Bias>"), newline, param("bias", bias, filters)),
			check: checkPatches,
			info:  "\n  filters${filters}" + rateInfo + biasInfo,
		},
		{defaults: Component{Type: AveragePooling}, layout: pools, check: checkPools},
		{defaults: Component{Type: MaxPooling}, layout: pools, check: checkPools},
		{
			defaults: Component{Type: FramePooling, LearnRateCoef: 0.01},
			layout: join(settings("FeatureDim", "LearnRateCoef", "Normalize"),
				token("<FrameOffset>"), list(offsets, 0), token("<FrameWeight>"),
				custom(readPoolWeights, writePoolWeights)),
			build: buildFramePooling,
			check: checkFramePools,
			info:  "\n  (offset,weights) : ${pools}",
		}, {
			defaults: Component{Type: Recurrent, LearnRateCoef: 1, BiasLearnRateCoef: 1},
			layout:   join(settings("GradClip", "DiffClip"), rates, newline, recurrent),
			info:     "  " + listInfo(recurrent),
		}, {
			defaults: lstmDefaults(LstmProjected),
			layout:   join(lstmSettings, lstm),
			check:    checkCells,
			info:     "cell-dim " + lstmInfo + listInfo(lstm),
		}, {
			defaults: lstmDefaults(BlstmProjected),
			layout:   join(lstmSettings, forward, newline, backward),
			check:    checkCells,
			info: "cell-dim 2x" + lstmInfo + "\n  Forward Direction weights:" + listInfo(forward) +
				"\n  Backward Direction weights:" + listInfo(backward),
		}, {
			defaults: Component{Type: Rbm},
			layout: join(custom(readUnits, writeUnits), param("vis_hid", gaussian, out, in),
				drawnLast(param("vis_bias", visibleBias, in)),
				param("hid_bias", uniform("HiddenBiasMean", 0, "HiddenBiasRange", 0), out)),
			build: func(l *line, c *Component) {
				c.VisibleType, c.HiddenType = l.units("VisibleType"), l.units("HiddenType")
			},
			check: checkUnits,
		}, {
			defaults: Component{Type: KlHmm},
			layout:   custom(readStats, writeStats),
			build:    buildStats,
			check:    checkStats,
		}, {
			defaults: Component{Type: SimpleSentenceAveraging, GradientBoost: 100},
			layout:   settings("GradientBoost", "Shrinkage", "OnlySumming"),
			check:    checkSameWidth,
			info:     "\n  gradient-boost ${GradientBoost}, shrinkage: ${Shrinkage}, only summing: ${OnlySumming}",
		}, {
			defaults: Component{Type: SentenceAveraging, LearnRateFactor: 100},
			layout:   firstNested,
			build:    buildSentenceAveraging,
			check:    checkSentenceAveraging,
			info:     "nested_network {\n${first}}\n",
		}, {
			defaults: Component{Type: Parallel},
			layout:   join(numberedNested("<NestedNnetCount>", "<NestedNnet>", 0), token("</ParallelComponent>")),
			build:    buildParallel,
			check:    checkParallel,
			info:     "${branches}",
		}, {
			defaults: Component{Type: MultiBasis, SelectorLearnRateCoef: 1},
			layout: join(settings("SelectorLearnRateCoef"), text("\n\n"), token("<Selector>"), newline,
				firstNested, newline,
				numberedNested("<NumBasis>", "<Basis>", 1)),
			build: buildMultiBasis,
			check: checkMultiBasis,
			info:  "${bases}\nselector {\n${first}}",
		},
	}
}

func lstmParams(prefix string, projection dim, openGate bool) []field {
	start := symmetric("ParamRange", 0.1)
	bias := start
	if openGate {
		bias = withOpenForgetGate(start)
	}
	return join(
		param(prefix+"w_gifo_x", start, gates, in), param(prefix+"w_gifo_r", start, gates, projection),
		param(prefix+"bias", bias, gates),
		param(prefix+"peephole_i_c", start, cells), param(prefix+"peephole_f_c", start, cells),
		param(prefix+"peephole_o_c", start, cells),
		param(prefix+"w_r_m", start, projection, cells))
}

// listInfo gives each parameter a line of statistics.
func listInfo(params []field) (info string) {
	for _, f := range params {
		info += "\n  " + f.param + "_  ${" + f.param + "}"
	}
	return info
}

func join(parts ...[]field) []field { return slices.Concat(parts...) }

// dim is one size of a parameter. It may assume that the kind's check has passed.
type dim func(*Component) int

func in(c *Component) int          { return c.In }
func out(c *Component) int         { return c.Out }
func halfOut(c *Component) int     { return c.Out / 2 }
func cells(c *Component) int       { return c.CellDim }
func gates(c *Component) int       { return 4 * c.CellDim }
func patches(c *Component) int     { return 1 + (c.PatchStride-c.PatchDim)/c.PatchStep }
func filters(c *Component) int     { return c.Out / patches(c) }
func filterWidth(c *Component) int { return c.In / c.PatchStride * c.PatchDim }

func offsets(c *Component) *[]int32 { return &c.Offsets }
