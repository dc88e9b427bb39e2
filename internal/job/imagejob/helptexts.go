package imagejob

// helpTexts are those that are too long for their flags' tags, which name them as ${key}.
var helpTexts = map[string]string{
	"images": "Images as IDX, .npy or CIFAR files, or a folder of image files for each class.",
	"image_size": "Fit every image to N x N (default: a trained network's size, or else their own, up to 64 for cnn " +
		"and 224 for the ResNets).",
	"augment": "Random changes to the images: any of crop, flip and erase, or none (default: none for cnn, all " +
		"for the ResNets, crop and flip in fine-tuning).",
	"holdout": "Images to keep out of training and score after each epoch (default: a tenth, up to 2048).",
}
