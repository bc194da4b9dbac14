"""The built-in extractors, one to a file. `actionrec.recipe.inputs.EXTRACTORS` names them.

Loading a recipe imports these files, so they import torch and Numba only inside the functions that use them.
"""
