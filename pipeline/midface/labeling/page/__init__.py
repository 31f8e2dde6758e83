"""The local web page of `midface label`."""
