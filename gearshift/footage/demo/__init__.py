"""The clip that `gearshift demo` renders."""
