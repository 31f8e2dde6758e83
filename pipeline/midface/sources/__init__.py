"""One `ImageSource` for each container format."""
