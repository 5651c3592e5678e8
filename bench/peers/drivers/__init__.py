"""One module for each engine, with a class `Driver`. Each runs in its engine's environment."""
