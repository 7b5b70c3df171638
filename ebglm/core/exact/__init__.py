"""Units with any log-concave likelihood, integrated by quadrature."""
