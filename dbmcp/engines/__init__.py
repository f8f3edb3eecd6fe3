"""One package for each engine. `registry` loads a package only when a target names it."""
