"""What is known of a kernel: its parameters, and how its arguments are laid out."""
