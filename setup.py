from Cython.Build import cythonize
from setuptools import Extension, setup

setup(ext_modules=cythonize([Extension("forkfetch._fast", ["src/forkfetch/_fast.pyx"])]))
