"""One file for each change that `kerntap try` can measure. CONTRIBUTING.md says how to add one."""
