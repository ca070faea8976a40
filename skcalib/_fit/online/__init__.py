"""The online learner behind RefineCalibrator."""
