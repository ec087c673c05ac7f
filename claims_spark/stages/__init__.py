"""One module per stage, which declares the stage and connects domain functions to the engine."""
