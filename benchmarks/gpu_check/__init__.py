"""Everything that needs a GPU. Without one, it runs on the CPU at tiny sizes."""
