"""What commands read from the command line and show on the screen."""
