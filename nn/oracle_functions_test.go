package nn_test

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

// function is the op that has no model and one output.
func function(f func(c *oracleCase) kiln.Tensor) oracleOp {
	return func(c *oracleCase) func() tensors { return func() tensors { return tensors{f(c)} } }
}

func reduction(c *oracleCase) options {
	return chosen(c, "reduction", "mean",
		map[string]options{"mean": nil, "sum": {nn.ReduceSum()}, "none": {nn.ReduceNone()}})
}

// functionOps are attention and the losses.
func functionOps() map[string]oracleOp {
	loss := func(f func(x, target kiln.Tensor, opts ...nn.Option) kiln.Tensor) oracleOp {
		return function(func(c *oracleCase) kiln.Tensor {
			opts := slices.Concat(reduction(c), valued(c, "ignore_index", nn.IgnoreIndex),
				valued(c, "label_smoothing", nn.LabelSmoothing), valued(c, "delta", nn.Delta))
			if w := c.in("weight"); !w.IsZero() {
				opts = append(opts, nn.Weights(w))
			}
			if w := c.in("pos_weight"); !w.IsZero() {
				opts = append(opts, nn.PositiveWeights(w))
			}
			return f(c.in(0), c.in(1), opts...)
		})
	}
	return map[string]oracleOp{
		"nn.functional.cross_entropy":                    loss(nn.CrossEntropy),
		"nn.functional.nll_loss":                         loss(nn.NLL),
		"nn.functional.mse_loss":                         loss(nn.MSE),
		"nn.functional.l1_loss":                          loss(nn.L1),
		"nn.functional.huber_loss":                       loss(nn.Huber),
		"nn.functional.binary_cross_entropy_with_logits": loss(nn.BinaryCrossEntropy),
		"nn.functional.ctc_loss": function(func(c *oracleCase) kiln.Tensor {
			opts := slices.Concat(reduction(c), valued(c, "blank", nn.Blank),
				flagged(c, "zero_infinity", false, nn.ZeroInfinity()))
			return nn.CTC(c.in("logits").LogSoftmax(2), c.in("targets"), c.in("input_lengths"),
				c.in("target_lengths"), opts...)
		}),
		"nn.functional.scaled_dot_product_attention": function(func(c *oracleCase) kiln.Tensor {
			option(c, "enable_gqa", false) // the shapes tell
			opts := slices.Concat(options{nn.Mask(c.in("attn_mask"))}, valued(c, "scale", nn.Scale),
				flagged(c, "is_causal", false, nn.Causal()))
			return nn.Attention(c.in(0), c.in(1), c.in(2), opts...)
		}),
	}
}

// reduced applies a reduction along the axes that a case names.
func reduced(c *oracleCase, reduce func(x kiln.Tensor, axes ...int) kiln.Tensor) kiln.Tensor {
	x, axes := c.in(0), list[int](c, "dim")
	y := reduce(x, axes...)
	if option(c, "keepdim", false) {
		for axis := range x.Rank() {
			if axes == nil || slices.Contains(axes, axis) || slices.Contains(axes, axis-x.Rank()) {
				y = y.Unsqueeze(axis)
			}
		}
	}
	return y
}

// tensorOps are the arithmetic and movement of the root package.
func tensorOps() map[string]oracleOp {
	type T = kiln.Tensor
	ops := map[string]oracleOp{
		"argmax": function(func(c *oracleCase) T {
			return reduced(c, func(x T, axes ...int) T { return x.ArgMax(axes[0]) })
		}),
		"var": function(func(c *oracleCase) T {
			y := reduced(c, T.Variance)
			count := float64(c.in(0).Size() / y.Size())
			return y.Mul(count / (count - option(c, "correction", 1.0)))
		}),
		"cat":     function(func(c *oracleCase) T { return kiln.Concat(option(c, "dim", 0), c.positional()...) }),
		"permute": function(func(c *oracleCase) T { return c.in(0).Permute(list[int](c, "dims")...) }),
		"where":   function(func(c *oracleCase) T { return kiln.Where(c.in(0), c.in(1), c.in(2)) }),
		"gather":  function(func(c *oracleCase) T { return c.in(0).Gather(option(c, "dim", 0), c.in("index")) }),
		"cumsum":  function(func(c *oracleCase) T { return c.in(0).CumSum(option(c, "dim", 0)) }),
		"ops.aten.slice": function(func(c *oracleCase) T {
			x, axis := c.in(0), option(c, "dim", 0)
			length := x.Dim(axis)
			clamped := func(name string, otherwise int) int {
				return max(-length, min(option(c, name, otherwise), length))
			}
			return x.Slice(axis, clamped("start", 0), clamped("end", length)).Stride(axis, option(c, "step", 1))
		}),
	}
	for name, f := range map[string]func(T) T{"exp": T.Exp, "log": T.Log, "sqrt": T.Sqrt, "abs": T.Abs} {
		ops[name] = function(func(c *oracleCase) T { return f(c.in(0)) })
	}
	for name, f := range map[string]func(T, kiln.Operand) T{
		"add": T.Add, "sub": T.Sub, "mul": T.Mul, "div": T.Div, "pow": T.Pow, "maximum": T.Maximum,
		"minimum": T.Minimum, "matmul": T.MatMul,
	} {
		ops[name] = function(func(c *oracleCase) T { return f(c.in(0), c.in(1)) })
	}
	for name, f := range map[string]func(T, ...int) T{
		"sum": T.Sum, "mean": T.Mean, "amax": T.Max, "amin": T.Min, "logsumexp": T.LogSumExp, "prod": T.Prod,
	} {
		ops[name] = function(func(c *oracleCase) T { return reduced(c, f) })
	}
	return ops
}

// optimizerOps take a step for each of the recorded gradients, or clip them.
func optimizerOps() map[string]oracleOp {
	op := func(newOptimizer func(*kiln.VarSet, float64, ...optim.Option) *optim.Optimizer) oracleOp {
		return func(c *oracleCase) func() tensors {
			model := map[string]*kiln.Var{}
			for _, w := range c.weights {
				model[w.Name] = kiln.NewParam(kiln.Float32, kiln.Init{}, w.Shape...)
			}
			c.model, c.runs = model, c.arrays["input.weight"].Shape()[0]
			opt := newOptimizer(kiln.Vars(model), option(c, "lr", 0.0), slices.Concat(
				valued(c, "momentum", optim.Momentum), valued(c, "dampening", optim.Dampening),
				valued(c, "weight_decay", optim.WeightDecay),
				valued(c, "betas", func(b [2]float64) optim.Option { return optim.Betas(b[0], b[1]) }),
				valued(c, "eps", optim.Epsilon), valued(c, "alpha", optim.Alpha),
				valued(c, "lr_decay", optim.RateDecay),
				valued(c, "initial_accumulator_value", optim.InitialSum),
				flagged(c, "nesterov", false, optim.Nesterov()),
				flagged(c, "amsgrad", false, optim.AMSGrad()), flagged(c, "centered", false, optim.Centered()))...)
			return func() tensors {
				var gradients tensors
				for name := range opt.Params().All() {
					gradients = append(gradients, c.in(name).Take(0, c.run))
				}
				opt.Apply(gradients)
				return nil
			}
		}
	}
	return map[string]oracleOp{
		"optim.SGD": op(optim.NewSGD), "optim.Adam": op(optim.NewAdam), "optim.AdamW": op(optim.NewAdamW),
		"optim.RMSprop": op(optim.NewRMSprop), "optim.Adagrad": op(optim.NewAdagrad),
		"nn.utils.clip_grad_norm_": function(func(c *oracleCase) kiln.Tensor {
			order := option(c, "norm_type", chosen(c, "norm_type", "2", map[string]float64{"2": 2, "inf": math.Inf(1)}))
			clipped, norm := optim.ClipGrads(c.positional(), option(c, "max_norm", 0.0), order)
			for i, gradient := range clipped {
				c.give(fmt.Sprint("after.input.", i), gradient)
			}
			return norm
		}),
	}
}
