"""The OpenCL driver, beside other drivers for CPUs."""
