"""From a trained model to vectors, searches and exported files."""
