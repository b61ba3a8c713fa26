"""The published network that the corrections are measured against."""
