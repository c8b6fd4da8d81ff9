"""Problem in, frozen result out. Nothing here prints, plots or writes a file."""
