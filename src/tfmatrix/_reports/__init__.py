"""Read, merge and render the reports that hold validation results."""
