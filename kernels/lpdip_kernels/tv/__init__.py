"""What both back ends share of TV_p. `contract` says what their kernels do."""
