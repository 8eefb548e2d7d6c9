"""The model seen on a few of its variables, built from the DBN without listing its states."""
