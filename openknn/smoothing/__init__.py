"""What density estimation and regression share: kernels, and sums of them over stored points."""
