"""Model-Optimizer's conventions (`preset`) and the arguments of its command line (`arguments`)."""
