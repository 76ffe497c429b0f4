"""The settings of the built-in methods. They import no torch, so a mistyped setting is rejected immediately."""
