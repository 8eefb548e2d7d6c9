"""Writes a ground model as RDDL."""
