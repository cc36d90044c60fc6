import os

from Cython.Build import cythonize
from setuptools import setup

extensions = cythonize("src/forkfetch/**/*.pyx", include_path=["src"])
for extension in extensions:
    extension.extra_compile_args.append("-g0")  # Debug information slows the build.
setup(ext_modules=extensions, options={"build_ext": {"parallel": os.cpu_count()}})
