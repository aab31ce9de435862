"""What ties us to the insides of other packages."""
