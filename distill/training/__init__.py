"""Fitting teachers and training students. With `interop`, the only code that imports torch."""
