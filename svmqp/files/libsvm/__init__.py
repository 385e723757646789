"""Read and write the data and model files of LIBSVM and LIBLINEAR."""
