"""How a run is doing: the judge, and the status document."""
