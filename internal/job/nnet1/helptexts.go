package nnet1

// helpTexts are those that are too long for their flags' tags, which name them as ${key}.
var helpTexts = map[string]string{
	"transform":          "An nnet1 feature transform, applied to each utterance first.",
	"objective_function": "xent (the default), mse, or as in multitask,xent,2456,1.0,mse,440,0.001.",
	"frame_weights":      "A vector of weights for each utterance, those of cross-validation included.",
	"utt_weights":        "A weight for each utterance, those of cross-validation included.",
	"length_tolerance":   "Cut features, targets and weights to the shortest if they differ by less than this.",

	"max_skipped": "Stop if more than this share of the utterances lack targets or weights that fit (default: 0.1).",
	"streams": "Take utterances in order, N side by side, in place of shuffled frames (default for recurrent " +
		"networks: 8).",
	"trust_files":   "Run commands that are named inside files, such as the lines of an scp list.",
	"targets":       "The features' pdf ids or posteriors, such as ark:cv/ali.ark.",
	"train":         "Features to train on, such as scp:train/feats.scp.",
	"train_targets": "Their pdf ids or posteriors, such as ark:train/ali.ark.",
	"hidden":        "In place of --network: make one of L sigmoid layers of W units, such as 6x2048.",
	"splice": "In place of --transform: join N frames on either side, and normalise by the training data " +
		"(default with --hidden: 0).",
	"l1_penalty": "L1 penalty on the weights, for each frame.",
	"l2_penalty": "L2 penalty on the weights, for each frame.",
	"truncate":   "Back-propagate through N frames of each stream a step, not through whole utterances.",
}
