"""LLVM IR for the native target, and its compilation in this process."""
