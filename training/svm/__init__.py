"""Support vector machines: the dual solver, its two kernels, and the training of SVM stages."""
