"""One module a command, named after it, with a function `command`. They import heavy libraries only when run."""
