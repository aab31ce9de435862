"""Sequential design of experiments: where to run a simulator next.

A batch is selected greedily from a set of candidates. Each selected point lowers the acquisition
value within about its distance to the nearest run (local penalization), so a batch needs no refit.
"""

from gramian.design._suggest import suggest

__all__ = ["suggest"]
