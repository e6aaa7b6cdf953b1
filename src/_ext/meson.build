cc = meson.get_compiler('c')
assert(cc.get_argument_syntax() == 'gcc', 'elmfast needs GCC or Clang for its vector types. On Windows, use MinGW GCC')

# Extension module -> the C sources that are built once per instruction set and precision.
modules = {
  'runtime': [],
  'linalg': ['triangles.c'],
  'layers': ['tiles.c', 'triangles.c'],
  'splitting': [],
  'columns': ['scans.c'],
  'evidence': ['likelihood.c', 'triangles.c'],
  'fuzzy': ['memberships.c'],
  'boosting': ['trees.c'],
  'training': ['network.c'],
  'updates': ['rank_updates.c', 'one_row.c'],
  'sensing': ['one_row.c'],
}

if host_machine.system() == 'windows'
  # Users have none of MinGW's DLLs, such as libgcc and libwinpthread.
  add_project_link_arguments('-static', language: 'c')
endif

vector_args = ['-ffp-contract=fast', '-fno-math-errno', '-Wno-psabi']
instruction_sets = {'baseline': ['-DVECTOR_BYTES=16']}
if host_machine.cpu_family() == 'x86_64'
  avx2_args = ['-mavx2', '-mfma']
  avx512_args = ['-mavx512f', '-mavx512dq', '-mavx512vl', '-mfma']
  if get_option('emulate_avx512')
    add_project_arguments('-DELM_EMULATE_AVX512', language: 'c')
    avx512_args = avx2_args
  endif
  if host_machine.system() == 'windows' and cc.get_id() == 'gcc'
    # GCC spills vectors with aligned moves to a stack that Windows does not align (GCC bug 54412). Binutils 2.38+.
    vector_args += '-Wa,-muse-unaligned-vector-move'
  endif
  instruction_sets += {
    'avx2': ['-DVECTOR_BYTES=32', avx2_args],
    'avx512': ['-DVECTOR_BYTES=64', avx512_args],
  }
endif

numpy_include = run_command(py, '-c', 'import numpy; print(numpy.get_include())', check: true).stdout().strip()

# The `cython` on the path may be another Python's, as under pyenv, so it is told where this one keeps SciPy.
packages = run_command(py, '-c', 'import os, scipy; print(os.path.dirname(scipy.__path__[0]))', check: true).stdout().strip()

# From version 1.18, SciPy can be built with 64-bit BLAS integers, and names their type.
scipy_names_it = import('fs').read(packages / 'scipy/linalg/cython_blas.pxd').contains('blas_int')
configure_file(
  input: 'blas_integer.pxd.in',
  output: 'blas_integer.pxd',
  configuration: {'BLAS_INT': scipy_names_it ? 'from scipy.linalg.cython_blas cimport blas_int' : 'ctypedef int blas_int'},
)

libraries = [cc.find_library('m', required: false)]
if host_machine.system() != 'windows'
  libraries += dependency('threads')
endif

foreach module, vector_sources : modules
  variants = []
  foreach isa, isa_args : vector_sources.length() > 0 ? instruction_sets : {}
    foreach bytes : ['8', '4']
      variants += static_library(
        f'@module@_@isa@_@bytes@', vector_sources,
        c_args: [vector_args, isa_args, f'-DREAL_BYTES=@bytes@', f'-DVARIANT=@isa@_@bytes@'],
        gnu_symbol_visibility: 'hidden',
        pic: true,
      )
    endforeach
  endforeach
  py.extension_module(
    module, [f'@module@.pyx', module == 'runtime' ? ['isa.c', 'pool.c', 'serial_blas.c'] : []],
    c_args: [f'-I@numpy_include@', '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION', '-Wno-unused-function'],
    cython_args: [
      '-I', meson.current_build_dir(), '-I', packages,
      '--module-name', f'elmfast._ext.@module@',
      '-X', 'boundscheck=False,wraparound=False,cdivision=True,auto_pickle=False,binding=False',
    ],
    dependencies: libraries,
    link_with: variants,
    install: true,
    subdir: 'elmfast/_ext',
  )
endforeach
