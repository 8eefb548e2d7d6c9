"""The weighted family from a simulator alone, and the choice of the variables to keep.

Nothing here lists the ground states, and nothing here is proved: every figure is measured.
"""
