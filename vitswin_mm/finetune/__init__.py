"""From a folder of labelled images to a trained model and a report on it."""
