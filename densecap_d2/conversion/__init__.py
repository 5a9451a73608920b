"""Writing a dataset or a predictions file in the layout that another model or tool reads.

`source` opens either as a prepared dataset. `examples` copies its pictures and pairs each with its
regions, a module of `layouts` writes the label files, and `run` puts the output folder together.
"""
